//! How each kind of server is started, probed and led. The same recipe serves both modes.

pub(super) mod etcd;
pub(super) mod mysql;
pub(super) mod redis;
mod rights;
mod semisync;
pub(super) mod zk;

use std::fmt::{Debug, Display};
use std::net::SocketAddr;

use anyhow::Result;
use async_trait::async_trait;

use super::{PASSWORD, Servers, USER};

/// A start runs `prepare`, `command` and `probe` for every member, and then `assemble`.
/// The defaults fit one plain server.
#[async_trait]
pub(super) trait Recipe: Debug + Send + Sync {
    fn members(&self) -> usize {
        1
    }

    fn replicated(&self) -> bool {
        false
    }

    fn secured(&self) -> bool {
        false
    }

    fn forgets(&self) -> bool {
        false
    }

    /// Whether a member answers `probe` only as part of a majority.
    fn needs_quorum(&self) -> bool {
        false
    }

    /// The image, if not dlock's own.
    fn image(&self) -> Option<&str> {
        None
    }

    /// The name under which `scripts/install` fetched the programs, if they are not Debian's.
    fn package(&self) -> Option<&str> {
        None
    }

    /// Writes a member's files, before its first launch.
    async fn prepare(&self, _: &Servers, _member: usize) -> Result<()> {
        Ok(())
    }

    /// Runs in the member's directory. `extra` comes from `Setup::with_args`.
    fn command(&self, servers: &Servers, member: usize, extra: &[String]) -> Vec<String>;

    /// Succeeds if the member is ready.
    async fn probe(&self, servers: &Servers, member: usize) -> Result<()>;

    /// Creates users and joins the members.
    async fn assemble(&self, _: &Servers) -> Result<()> {
        Ok(())
    }

    fn url(&self, servers: &Servers, via: &[SocketAddr]) -> String;

    /// The command line of the server's own client.
    fn client(&self, _: &Servers, _member: usize) -> Option<Vec<String>> {
        None
    }

    /// Fails if there is no leader at the moment.
    async fn leader(&self, servers: &Servers) -> Result<usize> {
        Ok(servers.appointed())
    }

    /// The outside hand in a failover, if the servers need one.
    async fn promote(&self, _: &Servers) -> Result<()> {
        Ok(())
    }

    /// The outside hand after a member has come back from a fault.
    async fn rejoin(&self, _: &Servers, _member: usize) -> Result<()> {
        Ok(())
    }
}

/// A list of strings, each of them a format string.
macro_rules! words {
    ($($word:literal),* $(,)?) => { [$(format!($word)),*].to_vec() };
}
use words;

fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The URL of an etcd or ZooKeeper set-up.
fn quorum_url(scheme: &str, servers: &Servers, via: &[SocketAddr]) -> String {
    let hosts = commas(via);
    match servers.certificates() {
        Some(tls) => format!("{scheme}://{USER}:{PASSWORD}@{hosts}?tls=true&{}", tls.query()),
        None => format!("{scheme}://{hosts}"),
    }
}

/// Where a member answers without TLS.
fn plain_port(servers: &Servers, member: usize) -> u16 {
    let node = servers.node(member);
    if servers.setup().secured() { node.spare_port } else { node.port }
}
