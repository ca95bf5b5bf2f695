//! Other processes. Each is the test binary again, playing a [`Role`], and talks in lines of text.

use std::process::Stdio;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, Stdin};
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::{Client, Kind, ledger::Ledger, target::Connect};

const ROLE: &str = "DLOCK_CONFORMANCE_ROLE";
const ARGUMENTS: &str = "DLOCK_CONFORMANCE_ARGUMENTS";

/// What a child process does. Made with [`role!`], and listed in `cases::ROLES`.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub name: &'static str,
    pub body: fn(Parent) -> LocalBoxFuture<'static, Result<()>>,
}

/// `role!(function)`: the role played by an `async fn(Parent) -> Result<()>`.
macro_rules! role {
    ($body:ident) => {
        $crate::harness::Role {
            name: concat!(module_path!(), "::", stringify!($body)),
            body: |parent| Box::pin($body(parent)),
        }
    };
}
pub(crate) use role;

/// A child's view of its case. It answers with `println!`.
pub(crate) struct Parent {
    connect: Connect,
    lines: Lines<BufReader<Stdin>>,
}

impl Parent {
    /// What was given to [`Context::child`](super::Context::child).
    pub(crate) fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&std::env::var(ARGUMENTS)?)?)
    }

    pub(crate) async fn connect(&self, url: &str) -> dlock_core::Result<Client> {
        let locks = (self.connect)(url.into()).await?;
        Ok(Client { locks, kind: Kind::Mutex, ledger: Ledger::default() })
    }

    /// The next line from [`Child::send`]. Safe to cancel.
    pub(crate) async fn line(&mut self) -> Result<String> {
        self.lines.next_line().await?.context("the parent is gone")
    }
}

/// If this process is a child, plays its role and exits.
pub(super) fn play(roles: &[Role], connect: &Connect) {
    let Ok(name) = std::env::var(ROLE) else { return };
    let played = (|| {
        // Even a stopped child must not outlive a test that is killed.
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let role = roles.iter().find(|role| role.name == name).context("the role is not listed")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let lines = BufReader::new(tokio::io::stdin()).lines();
        let played = runtime.block_on((role.body)(Parent { connect: connect.clone(), lines }));
        // A read of the standard input cannot be cancelled.
        runtime.shutdown_background();
        played
    })();
    if let Err(error) = &played {
        println!("failed: {error:#}");
    }
    std::process::exit(played.is_err().into())
}

/// A running child. Dropping it kills the process.
#[derive(Debug)]
pub(crate) struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(super) fn spawn(role: Role, arguments: &impl Serialize) -> Result<Self> {
        // This names the running binary even after a rebuild has replaced its file.
        let linux = cfg!(target_os = "linux");
        let binary = if linux { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut process = Command::new(binary)
            .env(ROLE, role.name)
            .env(ARGUMENTS, serde_json::to_string(arguments)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let input = process.stdin.take().context("the child has no input")?;
        let output = process.stdout.take().context("the child has no output")?;
        Ok(Self { process, input, lines: BufReader::new(output).lines() })
    }

    pub(crate) async fn send(&mut self, line: &str) -> Result<()> {
        Ok(self.input.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// The next line that it printed. Its end, or its role's failure, is an error. Safe to cancel.
    pub(crate) async fn line(&mut self) -> Result<String> {
        let line = self.lines.next_line().await?.context("the child process ended")?;
        anyhow::ensure!(!line.starts_with("failed: "), "the child process {line}");
        Ok(line)
    }

    /// SIGSTOP.
    pub(crate) fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// SIGCONT.
    pub(crate) fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// SIGKILL. The lines that it printed can still be read.
    pub(crate) async fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(pid.context("the child process ended")?, signal)?)
    }
}
