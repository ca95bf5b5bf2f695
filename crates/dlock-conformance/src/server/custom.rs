//! A third party's server.

use std::net::SocketAddr;

use anyhow::Result;
use async_trait::async_trait;

use super::{Servers, probe::ask, recipe::Recipe};

/// One server that is not built in, for [`Setup::custom`](super::Setup::custom).
///
/// ```
/// use dlock_conformance::server::{Custom, Setup};
///
/// let setup = Setup::custom("memcached", Custom {
///     image: Some("memcached:1.6".into()),
///     command: ["memcached", "-u", "root", "-l", "{host}", "-p", "{port}"].map(Into::into).into(),
///     probe: "version\r\n".into(),
///     ready: "VERSION".into(),
///     url: |addresses| format!("memcached://{}", addresses[0]),
///     forgets: true,
/// });
/// assert_eq!(setup.members(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct Custom {
    /// The image as `NAME:TAG`, which must have `sh` and `flock`. `None` is dlock's own image.
    /// Without containers, the program comes from `PATH`.
    pub image: Option<String>,
    /// The program and its arguments. It must stay in the foreground. `{host}` and `{port}` stand for
    /// where to listen, and `{dir}` for a directory that outlives restarts.
    pub command: Vec<String>,
    /// What to send to find out whether the server is ready. It may be empty.
    pub probe: String,
    /// Text that a ready server sends back. If empty, an accepted connection is enough.
    pub ready: String,
    /// Makes the backend's URL from the addresses to dial.
    pub url: fn(&[SocketAddr]) -> String,
    /// Whether the store can lose writes in a restart, so that its URL takes `restart_grace`.
    pub forgets: bool,
}

#[async_trait]
impl Recipe for Custom {
    fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    fn forgets(&self) -> bool {
        self.forgets
    }

    fn command(&self, servers: &Servers, member: usize, extra: &[String]) -> Vec<String> {
        let node = servers.node(member);
        let fill = |word: &String| {
            word.replace("{host}", &node.listen.to_string())
                .replace("{port}", &node.port.to_string())
                .replace("{dir}", &node.dir)
        };
        self.command.iter().chain(extra).map(fill).collect()
    }

    async fn probe(&self, servers: &Servers, member: usize) -> Result<()> {
        ask(servers.node(member).port, &self.probe, &self.ready).await.map(drop)
    }

    fn url(&self, _: &Servers, via: &[SocketAddr]) -> String {
        (self.url)(via)
    }
}
