//! What the suite runs against.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Context, Result};
use dlock_core::{Locks, Profile};
use futures_util::future::BoxFuture;
use tokio::runtime::Runtime;

use super::{LONG, skip};
use crate::server::{Servers, Setup};

pub(super) type Connect =
    Arc<dyn Fn(String) -> BoxFuture<'static, dlock_core::Result<Locks>> + Send + Sync>;

/// Where a backend's locks live. The less the kit controls, the more cases are skipped.
#[derive(Clone, Debug)]
pub enum Target {
    /// Servers that the kit starts and stops. Every case applies.
    Setup(Setup),
    /// Servers that are running already, which the kit cannot kill or restart.
    Running {
        /// What leads the names of the tests.
        name: String,
        /// Where they listen.
        addresses: Vec<SocketAddr>,
        /// Makes the backend's URL from those addresses, or from stand-ins for them.
        url: fn(&[SocketAddr]) -> String,
    },
    /// A store inside the process, with no network and no second process.
    InProcess {
        /// What leads the names of the tests.
        name: String,
        /// The backend's URL.
        url: String,
    },
}

impl From<Setup> for Target {
    fn from(setup: Setup) -> Self {
        Self::Setup(setup)
    }
}

impl Target {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Setup(setup) => setup.name(),
            Self::Running { name, .. } | Self::InProcess { name, .. } => name,
        }
    }
}

/// The set-ups of a built-in backend that `DLOCK_SETUPS` names, with commas between them. Without
/// that variable, the backend's single server.
///
/// # Panics
///
/// If a name is not that of a built-in set-up.
pub fn setups(backend: &str) -> Vec<Setup> {
    let names = std::env::var("DLOCK_SETUPS").ok().filter(|names| !names.trim().is_empty());
    let names = names.as_deref().unwrap_or(backend).split_terminator(',');
    let named = |name: &str| Setup::named(name.trim()).unwrap_or_else(|error| panic!("{error}"));
    names.map(named).filter(|setup| setup.backend() == backend).collect()
}

/// A target, and what its cases share. Its servers start with its first case and end with its last.
pub(super) struct Site {
    pub target: Target,
    pub connect: Connect,
    shared: OnceLock<Result<Shared, String>>,
}

pub(super) struct Shared {
    pub servers: Option<Servers>,
    pub profile: Profile,
}

impl Site {
    pub(super) fn new(target: Target, connect: Connect) -> Self {
        Self { target, connect, shared: OnceLock::new() }
    }

    /// Blocks, so the first call must come from outside a runtime.
    pub(super) fn shared(&self) -> Result<&Shared, String> {
        // The servers outlive each case's runtime.
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
        let start = || RUNTIME.block_on(self.start()).map_err(|error| format!("{error:#}"));
        self.shared.get_or_init(start).as_ref().map_err(String::clone)
    }

    async fn start(&self) -> Result<Shared> {
        let servers = match &self.target {
            Target::Setup(setup) => Some(setup.start().await?),
            _ => None,
        };
        let mut url = with(&self.url(servers.as_ref(), None), &format!("ttl={}s", LONG.as_secs()));
        if self.forgets() {
            url = with(&url, "restart_grace=0");
        }
        let locks = (self.connect)(url).await.context("cannot connect")?;
        locks.close().await?;
        Ok(Shared { servers, profile: locks.profile().clone() })
    }

    pub(super) fn forgets(&self) -> bool {
        matches!(&self.target, Target::Setup(setup) if setup.forgets())
    }

    pub(super) fn addresses(&self, servers: Option<&Servers>) -> Result<Vec<SocketAddr>> {
        match (&self.target, servers) {
            (Target::Running { addresses, .. }, _) => Ok(addresses.clone()),
            (_, Some(servers)) => Ok(servers.addresses()),
            _ => Err(skip("the store is inside one process")),
        }
    }

    pub(super) fn url(&self, servers: Option<&Servers>, via: Option<&[SocketAddr]>) -> String {
        match (&self.target, servers) {
            (Target::InProcess { url, .. }, _) => url.clone(),
            (Target::Running { addresses, url, .. }, _) => url(via.unwrap_or(addresses)),
            (_, Some(servers)) => servers.url_via(via.unwrap_or(&servers.addresses())),
            (Target::Setup(_), None) => unreachable!("a set-up has servers"),
        }
    }
}

/// A URL with one more parameter.
pub(crate) fn with(url: &str, parameter: &str) -> String {
    format!("{url}{}{parameter}", if url.contains('?') { '&' } else { '?' })
}
