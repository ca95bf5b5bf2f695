//! The ways in which a member fails.

use anyhow::Result;

use crate::server::Servers;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outage {
    Kill,
    Pause,
    /// Cut off from its peers, but not from clients.
    Isolate,
}

impl Outage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill member",
            Self::Pause => "pause member",
            Self::Isolate => "isolate member",
        }
    }

    pub(crate) async fn begin(self, servers: &Servers, member: usize) -> Result<()> {
        match self {
            Self::Kill => servers.kill(member).await,
            Self::Pause => servers.pause(member).await,
            Self::Isolate => servers.isolate(member).await,
        }
    }

    pub(crate) async fn end(self, servers: &Servers, member: usize) -> Result<()> {
        match self {
            Self::Kill => servers.restart(member).await,
            Self::Pause => servers.resume(member).await,
            Self::Isolate => servers.heal().await,
        }
    }
}
