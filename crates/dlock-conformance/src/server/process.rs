//! A member as a child process.

use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rustix::process::{self, Pid, kill_process, kill_process_group};
use tokio::time::timeout;

use super::host::{Host, Signal};
use super::node::Node;
use super::probe::PATIENCE;

/// Becomes the server, beside a watcher that kills the group when the pipe from this process closes.
/// The watcher ignores the SIGHUP that an orphaned group gets if the server is paused.
const LAUNCH: &str = r#"exec 3<&0 </dev/null >>log 2>&1
(trap '' HUP; read -r _ <&3; kill -KILL 0) &
exec "$@" 3<&-"#;

#[derive(Debug)]
pub(super) struct Process {
    dir: String,
    path: String,
    server: Mutex<Option<Server>>,
}

/// Leads a process group, which ends with this value.
#[derive(Debug)]
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), process::Signal::KILL);
        let _ = self.0.wait();
    }
}

impl Process {
    pub(super) fn new(prefix: Option<String>, node: &Node) -> Process {
        let first = prefix.map(|prefix| format!("{prefix}/bin:")).unwrap_or_default();
        // Debian keeps `mariadbd` off an ordinary user's PATH.
        let path = format!("{first}{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        Process { dir: node.dir.clone(), path, server: Mutex::default() }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).env("PATH", &self.path);
        command
    }

    fn server(&self) -> MutexGuard<'_, Option<Server>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Host for Process {
    async fn launch(&self, argv: &[String]) -> Result<()> {
        let mut command = self.command("sh");
        command.args(["-c", LAUNCH, "sh"]).args(argv).stdin(Stdio::piped()).process_group(0);
        *self.server() = Some(Server(command.spawn()?));
        Ok(())
    }

    async fn is_running(&self) -> Result<bool> {
        Ok(match &mut *self.server() {
            Some(server) => server.0.try_wait()?.is_none(),
            None => false,
        })
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        let signal = match signal {
            Signal::Stop => process::Signal::STOP,
            Signal::Continue => process::Signal::CONT,
        };
        let pid = Pid::from_child(&self.server().as_ref().context("the server is not running")?.0);
        Ok(kill_process(pid, signal)?)
    }

    async fn kill(&self) -> Result<()> {
        let server = self.server().take();
        Ok(tokio::task::spawn_blocking(|| drop(server)).await?)
    }

    async fn exec(&self, argv: &[String]) -> Result<String> {
        let (program, args) = argv.split_first().context("no program is named")?;
        let mut command = tokio::process::Command::from(self.command(program));
        let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(PATIENCE, output).await??;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "{}: {stdout}{stderr}", output.status);
        Ok(stdout.into_owned())
    }

    async fn block(&self, _: Vec<IpAddr>) -> Result<()> {
        bail!("child processes share one address")
    }

    async fn remove(&self) -> Result<()> {
        self.kill().await
    }
}
