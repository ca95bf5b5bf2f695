//! Redis and Valkey.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;

use super::{Recipe, commas, rights, words};
use crate::server::node::Node;
use crate::server::probe::{ask, eventually};
use crate::server::{PASSWORD, Servers, USER};

const SENTINELS: Range<usize> = 3..6;
/// In a cluster, the members `n` and `n + SHARDS` make a shard.
const SHARDS: usize = 3;
/// After how many milliseconds of silence a member counts as failed.
const FAILED_AFTER: u32 = 2000;

#[derive(Debug, PartialEq)]
pub(in crate::server) enum Redis {
    Single,
    Redlock(usize),
    Replica,
    Sentinel,
    Cluster,
    Secure,
    Redis8,
    Valkey,
}

impl Redis {
    fn is_sentinel(&self, member: usize) -> bool {
        *self == Redis::Sentinel && SENTINELS.contains(&member)
    }

    fn flavour(&self) -> &str {
        if *self == Redis::Valkey { "valkey" } else { "redis" }
    }
}

#[async_trait]
impl Recipe for Redis {
    fn members(&self) -> usize {
        match self {
            Redis::Redlock(nodes) => *nodes,
            Redis::Replica => 2,
            Redis::Sentinel | Redis::Cluster => 6,
            _ => 1,
        }
    }

    fn replicated(&self) -> bool {
        matches!(self, Redis::Replica | Redis::Sentinel | Redis::Cluster)
    }

    fn secured(&self) -> bool {
        *self == Redis::Secure
    }

    fn forgets(&self) -> bool {
        true
    }

    fn package(&self) -> Option<&str> {
        match self {
            Redis::Redis8 => Some("redis8"),
            Redis::Valkey => Some("valkey"),
            _ => None,
        }
    }

    /// Roles go in a file, which Redis rewrites when they change. On the command line, a restart would undo that.
    async fn prepare(&self, servers: &Servers, member: usize) -> Result<()> {
        let node @ Node { listen, ip, port, peer_port, .. } = servers.node(member);
        let Node { ip: first_ip, port: first_port, .. } = servers.node(0);
        let mut config = words!["bind {listen}", "port {port}", "protected-mode no"];
        if self.replicated() {
            config.extend(words![
                "repl-diskless-sync-delay 0",
                "repl-ping-replica-period 1",
                "repl-timeout 5"
            ]);
        }
        config.extend(match self {
            _ if self.is_sentinel(member) => words![
                "sentinel monitor dlock {first_ip} {first_port} 2",
                "sentinel down-after-milliseconds dlock {FAILED_AFTER}",
                "sentinel failover-timeout dlock 4000",
            ],
            Redis::Replica | Redis::Sentinel if member > 0 => {
                words!["replicaof {first_ip} {first_port}"]
            }
            Redis::Cluster => words![
                "cluster-enabled yes",
                "cluster-announce-ip {ip}",
                "cluster-port {peer_port}",
                "cluster-node-timeout {FAILED_AFTER}",
                "cluster-replica-validity-factor 0",
                "cluster-allow-replica-migration no",
            ],
            _ => vec![],
        });
        if let Some(tls) = servers.certificates() {
            let (server, ca, rules) = (&tls.server, &tls.ca, rights::REDIS);
            config.extend(words![
                "port 0",
                "tls-port {port}",
                "tls-cert-file {server:?}",
                "tls-key-file {server:?}",
                "tls-ca-cert-file {ca:?}",
                "requirepass admin-{PASSWORD}",
                "user {USER} on >{PASSWORD} {rules}",
            ]);
        }
        node.write("redis.conf", &config)
    }

    fn command(&self, _: &Servers, member: usize, extra: &[String]) -> Vec<String> {
        let flavour = self.flavour();
        let argv = words!["{flavour}-server", "redis.conf"];
        if self.is_sentinel(member) {
            [argv, words!["--sentinel"]].concat()
        } else {
            [&argv, extra].concat()
        }
    }

    async fn probe(&self, servers: &Servers, member: usize) -> Result<()> {
        let port = servers.node(member).port;
        if self.secured() { ask(port, "", "") } else { ask(port, "PING\r\n", "+PONG") }
            .await
            .map(drop)
    }

    async fn assemble(&self, servers: &Servers) -> Result<()> {
        match self {
            Redis::Replica => replicating(servers, 1).await,
            Redis::Sentinel => assemble_sentinels(servers).await,
            Redis::Cluster => assemble_cluster(servers).await,
            _ => Ok(()),
        }
    }

    fn url(&self, servers: &Servers, via: &[SocketAddr]) -> String {
        if let Some(tls) = servers.certificates() {
            return format!("rediss://{USER}:{PASSWORD}@{}?{}", via[0], tls.query());
        }
        let announced = servers.nodes().iter().map(|node| SocketAddr::new(node.ip, node.port));
        let moved = commas(
            announced
                .zip(via)
                .filter(|(from, to)| from != *to)
                .map(|(from, to)| format!("{from}={to}")),
        );
        let nat = if moved.is_empty() { moved } else { format!("?nat={moved}") };
        match self {
            Redis::Redlock(_) => format!("redlock://{}", commas(via)),
            Redis::Sentinel => format!("redis+sentinel://{}/dlock{nat}", commas(&via[SENTINELS])),
            Redis::Cluster => format!("redis+cluster://{}{nat}", commas(via)),
            _ => format!("redis://{}", via[0]),
        }
    }

    fn client(&self, servers: &Servers, member: usize) -> Option<Vec<String>> {
        let (flavour, port) = (self.flavour(), servers.node(member).port);
        let mut argv = words!["{flavour}-cli", "-e", "-p", "{port}"];
        if let Some(tls) = servers.certificates() {
            let (ca, cert, key) = (&tls.ca, &tls.cert, &tls.key);
            argv.extend(words!["--tls", "--cacert", "{ca}", "--cert", "{cert}", "--key", "{key}"]);
            argv.extend(words!["--pass", "admin-{PASSWORD}"]);
        }
        Some(argv)
    }

    async fn leader(&self, servers: &Servers) -> Result<usize> {
        match self {
            Redis::Sentinel => sentinels_choice(servers).await,
            Redis::Cluster => {
                for shard in 1..SHARDS {
                    shard_primary(servers, shard).await?;
                }
                shard_primary(servers, 0).await
            }
            _ => Ok(servers.appointed()),
        }
    }

    async fn promote(&self, servers: &Servers) -> Result<()> {
        if *self == Redis::Replica {
            let old = servers.appointed();
            ensure!(servers.healthy().contains(&(1 - old)), "the replica is not healthy");
            servers.appoint(1 - old);
            self.rejoin(servers, 1 - old).await?;
            if servers.healthy().contains(&old) {
                self.rejoin(servers, old).await?;
            }
        }
        Ok(())
    }

    async fn rejoin(&self, servers: &Servers, member: usize) -> Result<()> {
        if *self == Redis::Replica {
            let Node { ip, port, .. } = servers.node(servers.appointed());
            let primary = if member == servers.appointed() {
                "NO ONE".into()
            } else {
                format!("{ip} {port}")
            };
            send(servers, member, &format!("REPLICAOF {primary}")).await?;
            send(servers, member, "CONFIG REWRITE").await?;
        }
        Ok(())
    }
}

/// A replica shows as online up to a second before the primary sends it any write.
async fn replicating(servers: &Servers, replicas: usize) -> Result<()> {
    let probe = format!("PUBLISH ready now\r\nWAIT {replicas} 100");
    until(servers, 0, &probe, &format!(":{replicas}\r\n+PONG"), 1).await
}

async fn assemble_sentinels(servers: &Servers) -> Result<()> {
    replicating(servers, 2).await?;
    for sentinel in SENTINELS {
        // A Sentinel that came up before the replicas would look for them again only after 10 s.
        send(servers, sentinel, "SENTINEL RESET dlock").await?;
    }
    for sentinel in SENTINELS {
        until(servers, sentinel, "INFO sentinel", "slaves=2,sentinels=3", 1).await?;
    }
    Ok(())
}

async fn sentinels_choice(servers: &Servers) -> Result<usize> {
    let healthy = servers.healthy();
    let mut views = Vec::new();
    for sentinel in SENTINELS.filter(|sentinel| healthy.contains(sentinel)) {
        views.push(send(servers, sentinel, "INFO sentinel").await?);
    }
    let agreed = |member: &usize| {
        let Node { ip, port, .. } = servers.node(*member);
        let address = format!("status=ok,address={ip}:{port},");
        !views.is_empty() && views.iter().all(|view| view.contains(&address))
    };
    let member =
        healthy.into_iter().find(agreed).with_context(|| format!("the Sentinels say {views:?}"))?;
    ensure!(is_primary(servers, member).await?, "member {member} is not a primary yet");
    Ok(member)
}

async fn assemble_cluster(servers: &Servers) -> Result<()> {
    const SLOTS: usize = 16384;
    for shard in 0..SHARDS {
        let (first, last) = (SLOTS * shard / SHARDS, SLOTS * (shard + 1) / SHARDS - 1);
        send(servers, shard, &format!("CLUSTER ADDSLOTSRANGE {first} {last}")).await?;
    }
    for member in 0..servers.members() {
        send(servers, member, &format!("CLUSTER SET-CONFIG-EPOCH {}", member + 1)).await?;
    }
    for member in 0..servers.members() {
        for Node { ip, port, peer_port, .. } in &servers.nodes()[..member] {
            send(servers, member, &format!("CLUSTER MEET {ip} {port} {peer_port}")).await?;
        }
    }
    for shard in 0..SHARDS {
        let reply = send(servers, shard, "CLUSTER MYID").await?;
        let id = reply.lines().nth(1).context("no node id")?;
        until(servers, shard + SHARDS, &format!("CLUSTER REPLICATE {id}"), "+OK", 1).await?;
    }
    for shard in 0..SHARDS {
        until(servers, shard, "INFO replication", "state=online", 1).await?;
    }
    for member in 0..servers.members() {
        until(servers, member, "CLUSTER NODES", "slave", SHARDS).await?;
        until(servers, member, "CLUSTER INFO", "cluster_state:ok", 1).await?;
    }
    Ok(())
}

async fn shard_primary(servers: &Servers, shard: usize) -> Result<usize> {
    let mut primaries = Vec::new();
    for member in servers.healthy().into_iter().filter(|member| member % SHARDS == shard) {
        if is_primary(servers, member).await? {
            primaries.push(member);
        }
    }
    let [primary] = primaries[..] else {
        bail!("the primaries of shard {shard} are {primaries:?}")
    };
    ensure!(
        send(servers, primary, "CLUSTER INFO").await?.contains("cluster_state:ok"),
        "the cluster is down"
    );
    Ok(primary)
}

async fn is_primary(servers: &Servers, member: usize) -> Result<bool> {
    Ok(send(servers, member, "INFO replication").await?.contains("role:master"))
}

/// Repeats a command until its reply has `text` in it `times` times.
async fn until(
    servers: &Servers,
    member: usize,
    command: &str,
    text: &str,
    times: usize,
) -> Result<()> {
    eventually(text, || async {
        let reply = send(servers, member, command).await?;
        ensure!(
            reply.matches(text).count() == times,
            "member {member} answers {command} with {reply}"
        );
        Ok(())
    })
    .await
}

/// Sends an inline command. The PING behind it marks the end of its reply.
async fn send(servers: &Servers, member: usize, command: &str) -> Result<String> {
    let reply = ask(servers.node(member).port, &format!("{command}\r\nPING\r\n"), "+PONG").await?;
    ensure!(!reply.starts_with('-'), "member {member} answers {command} with {reply}");
    Ok(reply)
}
