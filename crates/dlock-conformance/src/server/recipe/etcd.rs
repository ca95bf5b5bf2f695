//! etcd.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use async_trait::async_trait;

use super::{Recipe, commas, plain_port, quorum_url, rights, words};
use crate::server::node::Node;
use crate::server::probe::ask;
use crate::server::{PASSWORD, Servers, USER};

#[derive(Debug, PartialEq)]
pub(in crate::server) enum Etcd {
    Single,
    Cluster,
    Secure,
}

#[async_trait]
impl Recipe for Etcd {
    fn members(&self) -> usize {
        if self.replicated() { 3 } else { 1 }
    }

    fn replicated(&self) -> bool {
        *self == Etcd::Cluster
    }

    fn secured(&self) -> bool {
        *self == Etcd::Secure
    }

    fn needs_quorum(&self) -> bool {
        true
    }

    fn command(&self, servers: &Servers, member: usize, extra: &[String]) -> Vec<String> {
        let Node { listen, ip, port, peer_port, spare_port, .. } = servers.node(member);
        let peers = servers.nodes().iter().enumerate();
        let peers =
            commas(peers.map(|(i, node)| format!("m{i}=http://{}:{}", node.ip, node.peer_port)));
        let scheme = if self.secured() { "https" } else { "http" };
        // The shortest lease is 1.5 election timeouts, rounded up: 1 s alone, 2 s in a cluster.
        let election = if self.replicated() { 1000 } else { 500 };
        let mut argv = words![
            "etcd",
            "--name=m{member}",
            "--data-dir=data",
            "--listen-client-urls={scheme}://{listen}:{port}",
            "--advertise-client-urls={scheme}://{ip}:{port}",
            "--listen-peer-urls=http://{listen}:{peer_port}",
            "--initial-advertise-peer-urls=http://{ip}:{peer_port}",
            "--initial-cluster={peers}",
            "--election-timeout={election}",
            "--pre-vote",
            "--bcrypt-cost=4",
        ];
        if let Some(tls) = servers.certificates() {
            let (server, ca) = (&tls.server, &tls.ca);
            argv.extend(words![
                "--cert-file={server}",
                "--key-file={server}",
                "--trusted-ca-file={ca}",
                "--client-cert-auth",
                "--listen-metrics-urls=http://{listen}:{spare_port}",
            ]);
        }
        [&argv, extra].concat()
    }

    async fn probe(&self, servers: &Servers, member: usize) -> Result<()> {
        get(servers, member, "/health", r#""health":"true""#).await
    }

    async fn assemble(&self, servers: &Servers) -> Result<()> {
        if self.secured() {
            let keys = rights::ETCD;
            for command in [
                words!["user", "add", "root:{PASSWORD}"],
                words!["user", "grant-role", "root", "root"],
                words!["user", "add", "{USER}:{PASSWORD}"],
                words!["role", "add", "{USER}"],
                words!["role", "grant-permission", "{USER}", "--prefix", "readwrite", "{keys}"],
                words!["user", "grant-role", "{USER}", "{USER}"],
                words!["auth", "enable"],
            ] {
                servers.admin(0, &command).await?;
            }
        }
        Ok(())
    }

    fn url(&self, servers: &Servers, via: &[SocketAddr]) -> String {
        quorum_url("etcd", servers, via)
    }

    fn client(&self, servers: &Servers, member: usize) -> Option<Vec<String>> {
        let port = servers.node(member).port;
        let mut argv = words!["etcdctl", "--endpoints=127.0.0.1:{port}", "--dial-timeout=10s"];
        if let Some(tls) = servers.certificates() {
            let (ca, cert, key) = (&tls.ca, &tls.cert, &tls.key);
            argv.extend(words![
                "--cacert={ca}",
                "--cert={cert}",
                "--key={key}",
                "--user=root:{PASSWORD}"
            ]);
        }
        Some(argv)
    }

    async fn leader(&self, servers: &Servers) -> Result<usize> {
        for member in servers.healthy() {
            // A deposed leader that has just resumed still says so, but is not healthy until it knows better.
            if self.probe(servers, member).await.is_ok()
                && get(servers, member, "/metrics", "etcd_server_is_leader 1").await.is_ok()
            {
                return Ok(member);
            }
        }
        bail!("no healthy member leads")
    }
}

async fn get(servers: &Servers, member: usize, path: &str, expected: &str) -> Result<()> {
    ask(plain_port(servers, member), &format!("GET {path} HTTP/1.0\r\n\r\n"), expected)
        .await
        .map(drop)
}
