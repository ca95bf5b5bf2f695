//! ZooKeeper.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;

use super::{Recipe, plain_port, quorum_url, rights, words};
use crate::server::node::Node;
use crate::server::probe::ask;
use crate::server::{PASSWORD, Servers, USER};

#[derive(Debug, PartialEq)]
pub(in crate::server) enum Zk {
    Single,
    Cluster,
    Secure,
}

#[async_trait]
impl Recipe for Zk {
    fn members(&self) -> usize {
        if self.replicated() { 3 } else { 1 }
    }

    fn replicated(&self) -> bool {
        *self == Zk::Cluster
    }

    fn secured(&self) -> bool {
        *self == Zk::Secure
    }

    fn needs_quorum(&self) -> bool {
        true
    }

    async fn prepare(&self, servers: &Servers, member: usize) -> Result<()> {
        let node @ Node { dir, listen, port, .. } = servers.node(member);
        let plain_port = plain_port(servers, member);
        let mut config = words![
            "dataDir={dir}",
            "clientPortAddress={listen}",
            "clientPort={plain_port}",
            // Leases from 0.5 s to 10 minutes are granted as asked.
            "tickTime=250",
            "maxSessionTimeout=600000",
            "initLimit=40",
            "syncLimit=8",
            "maxClientCnxns=0",
            "4lw.commands.whitelist=*",
            "admin.enableServer=false",
        ];
        if self.replicated() {
            for (id, Node { ip, peer_port, spare_port, .. }) in (1..).zip(servers.nodes()) {
                config.push(format!("server.{id}={ip}:{peer_port}:{spare_port}"));
            }
            node.write("myid", &[(member + 1).to_string()])?;
        }
        if let Some(tls) = servers.certificates() {
            let (server, ca) = (&tls.server, &tls.ca);
            config.extend(words![
                "secureClientPortAddress={listen}",
                "secureClientPort={port}",
                "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
                "ssl.keyStore.location={server}",
                "ssl.trustStore.location={ca}",
                "ssl.clientAuth=need",
            ]);
        }
        node.write("zoo.cfg", &config)
    }

    fn command(&self, _: &Servers, _: usize, extra: &[String]) -> Vec<String> {
        let options = words![
            "-Dznode.container.checkIntervalMs=500",
            "-Dznode.container.maxPerMinute=1000000",
            "-Dznode.container.maxNeverUsedIntervalMs=5000",
            // Otherwise a member that was cut off for long backs off for up to a minute.
            "-Dzookeeper.fastleader.maxNotificationInterval=1000",
            "-Dzookeeper.cnxTimeout=1000",
        ];
        let main = words!["org.apache.zookeeper.server.quorum.QuorumPeerMain", "zoo.cfg"];
        [&java(), &options, extra, &main].concat()
    }

    async fn probe(&self, servers: &Servers, member: usize) -> Result<()> {
        ask(plain_port(servers, member), "srvr", "Mode: ").await?;
        // The TLS port opens last.
        ask(servers.node(member).port, "", "").await.map(drop)
    }

    async fn assemble(&self, servers: &Servers) -> Result<()> {
        if self.secured() {
            let (path, permissions) = rights::ZK;
            let script = words![
                "addauth digest {USER}:{PASSWORD}",
                "create {path} - auth::{permissions}",
                "setAcl / world:anyone:r",
                "getAcl {path}",
                "quit",
            ];
            servers.node(0).write("script", &script)?;
            let argv = [words!["sh", "-c", r#""$@" <script"#, "sh"], shell(servers, 0)].concat();
            let output = servers.exec(0, &argv).await?;
            ensure!(output.contains("'digest,"), "{path} did not get its ACL: {output}");
        }
        Ok(())
    }

    fn url(&self, servers: &Servers, via: &[SocketAddr]) -> String {
        quorum_url("zk", servers, via)
    }

    fn client(&self, servers: &Servers, member: usize) -> Option<Vec<String>> {
        Some(shell(servers, member))
    }

    async fn leader(&self, servers: &Servers) -> Result<usize> {
        if !self.replicated() {
            return Ok(0);
        }
        for member in servers.healthy() {
            if ask(servers.node(member).port, "srvr", "Mode: leader").await.is_ok() {
                return Ok(member);
            }
        }
        bail!("no healthy member leads")
    }
}

/// A JVM that starts fast. Debian's ZooKeeper names only some of the Netty jars that TLS needs.
fn java() -> Vec<String> {
    let jars = [
        "zookeeper",
        "slf4j-simple",
        "netty-codec",
        "netty-resolver",
        "netty-transport-native-unix-common",
    ];
    let class_path = jars.map(|jar| format!("/usr/share/java/{jar}.jar")).join(":");
    words![
        "java",
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-Dzookeeper.jmx.log4j.disable=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        "{class_path}",
    ]
}

fn shell(servers: &Servers, member: usize) -> Vec<String> {
    let port = plain_port(servers, member);
    [java(), words!["org.apache.zookeeper.ZooKeeperMain", "-server", "127.0.0.1:{port}"]].concat()
}
