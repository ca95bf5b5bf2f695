//! Where a member runs: in a container, or as a child process.

use std::env;
use std::fmt::{self, Debug, Display};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;

use super::container::{self, Container};
use super::node::Node;
use super::process::Process;
use super::recipe::Recipe;
use super::workdir::WorkDir;

/// Runs one server, in the member's directory. Dropping it ends the server.
#[async_trait]
pub(super) trait Host: Debug + Send + Sync {
    /// Starts the server, with its output appended to the file `log`.
    async fn launch(&self, argv: &[String]) -> Result<()>;
    async fn is_running(&self) -> Result<bool>;
    async fn signal(&self, signal: Signal) -> Result<()>;
    /// Returns once the server is gone.
    async fn kill(&self) -> Result<()>;
    async fn exec(&self, argv: &[String]) -> Result<String>;
    /// Drops the packets to and from exactly these addresses.
    async fn block(&self, peers: Vec<IpAddr>) -> Result<()>;
    async fn remove(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Signal {
    Stop,
    Continue,
}

/// How the servers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Each in a container of its own.
    Containers,
    /// As children of this process, from the programs installed on this machine.
    Processes,
}

impl Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mode::Containers => "containers",
            Mode::Processes => "child processes",
        })
    }
}

impl Mode {
    pub(super) async fn choose(image: Option<&str>) -> Result<Mode> {
        let (mode, why) = match env::var("DLOCK_SERVERS").unwrap_or_default().as_str() {
            "containers" => {
                container::check(image).await.map(|()| (Mode::Containers, String::new()))?
            }
            "processes" => (Mode::Processes, String::new()),
            "" => match container::check(image).await {
                Ok(()) => (Mode::Containers, String::new()),
                Err(error) => (Mode::Processes, format!(" ({error})")),
            },
            other => bail!("DLOCK_SERVERS is {other:?}; it must be `containers` or `processes`"),
        };
        static SAID: Once = Once::new();
        SAID.call_once(|| eprintln!("servers run as {mode}{why}"));
        Ok(mode)
    }

    pub(super) async fn host(
        self,
        recipe: &dyn Recipe,
        dir: &WorkDir,
        node: &mut Node,
    ) -> Result<Box<dyn Host>> {
        let prefix = recipe.package().map(installed).transpose()?;
        Ok(match self {
            Mode::Containers => Box::new(Container::start(recipe, prefix, dir, node).await?),
            Mode::Processes => Box::new(Process::new(prefix, node)),
        })
    }
}

/// The directory in which `scripts/install` put a server from conda-forge.
fn installed(package: &str) -> Result<String> {
    let cache = match env::var("XDG_CACHE_HOME") {
        Ok(cache) if !cache.is_empty() => cache,
        _ => env::var("HOME").context("HOME is not set")? + "/.cache",
    };
    let prefix = format!("{cache}/dlock/{package}");
    ensure!(
        Path::new(&prefix).join("bin").is_dir(),
        "{prefix} is missing; run `scripts/install {package}`"
    );
    Ok(prefix)
}
