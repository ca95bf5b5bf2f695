//! A child process that a test talks to.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// How long a test waits for something that must happen, but not by any set time.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until the condition holds.
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Fails if the work takes a quarter of the long lease, when a renewal would hide a missed wake-up,
/// or anything near it.
pub(crate) fn promptly<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let output = work().context(what.to_owned())?;
    ensure!(start.elapsed() < Duration::from_secs(3), "{what} took {:?}", start.elapsed());
    Ok(output)
}

/// It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

/// What a process printed that was not read before.
#[derive(Debug)]
pub(crate) struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In the background of whichever terminal runs the tests.
        let child = command.process_group(0).spawn();
        let mut child =
            child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let stdout = lines(child.stdout.take().context("no stdout")?);
        let stderr = lines(child.stderr.take().context("no stderr")?);
        Ok(Self { child, stdout, stderr })
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Its standard input, which closes when this is dropped.
    pub(crate) fn input(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    pub(crate) fn line(&self) -> Result<String> {
        match self.stdout.recv_timeout(PATIENCE) {
            Ok(line) => Ok(line),
            Err(error) => bail!("no line came ({error}); stderr: {}", self.errors()),
        }
    }

    pub(crate) fn expect(&self, wanted: &str) -> Result<()> {
        let line = self.line()?;
        ensure!(line == wanted, "expected the line {wanted:?}, not {line:?}");
        Ok(())
    }

    /// Whether it has printed a line that was not read. It is an error if it has ended instead.
    pub(crate) fn has_spoken(&mut self) -> Result<bool> {
        let spoken = self.stdout.try_recv().is_ok();
        ensure!(spoken || self.child.try_wait()?.is_none(), "it ended: {}", self.errors());
        Ok(spoken)
    }

    /// Closes its input, and waits for it to end with this code.
    pub(crate) fn exits(mut self, code: i32) -> Result<Output> {
        drop(self.input());
        until("the process ends", || Ok(self.child.try_wait()?.is_some()))?;
        let status = self.child.wait()?;
        let rest = |lines: &Receiver<String>| {
            std::iter::from_fn(|| lines.recv_timeout(PATIENCE).ok()).map(|it| it + "\n").collect()
        };
        let output = Output { stdout: rest(&self.stdout), stderr: rest(&self.stderr) };
        ensure!(status.code() == Some(code), "expected exit code {code}, not {status}: {output:?}");
        Ok(output)
    }

    fn errors(&self) -> String {
        self.stderr.try_iter().collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    receiver
}
