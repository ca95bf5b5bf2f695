//! The process that ends the command in time, even if `dlock` is stopped or dead.
//!
//! It never talks to the server, and never waits for anything but its own clock.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::{env, ffi::OsString, io, process::Command, time::Duration};

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::signal::unix::{SignalKind, signal};

use super::group::{self, Group};
use super::link::{Link, Margins, Order, Report, now};
use super::spawn::spawn;
use super::terminal::Terminal;
use crate::args::Run;
use crate::block_on;
use crate::failure::{Failure, Result, SYSTEM, signalled};

/// The supervisor is this program under another name, which `pkill -9 dlock` does not match.
const NAME: &str = "lock-supervisor";

/// tokio's timers stand still while the machine is suspended, so none is trusted for longer.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

pub(crate) fn is_supervisor() -> bool {
    env::args_os().next().is_some_and(|name| name == NAME)
}

/// Starts a supervisor, which waits for [`Order::Start`] and ends if the link closes first.
pub(super) fn start(options: &Run) -> Result<Link> {
    group::adopt_orphans();
    let (ours, theirs) = UnixStream::pair()?;
    // The link takes the place of standard input, which travels as a copy that survives `exec`.
    let input = rustix::io::dup(io::stdin()).map_err(io::Error::from)?;
    Command::new(env::current_exe()?)
        .arg0(NAME)
        .args([input.as_raw_fd(), getpgrp().as_raw()].map(|number| number.to_string()))
        .args(options.argv())
        .env("DLOCK_NAME", &options.name)
        .stdin(OwnedFd::from(theirs))
        .process_group(0)
        .spawn()
        .map_err(|error| Failure::new(SYSTEM, format!("cannot start the supervisor: {error}")))?;
    Ok(Link::new(ours)?)
}

/// The supervisor's `main`.
pub(crate) fn supervise() -> Result<u8> {
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGCHLD);
    blocked.thread_set_mask()?;
    group::adopt_orphans();
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME).map_err(io::Error::from)?)?;

    let mut arguments = env::args_os().skip(1);
    let mut number = || arguments.next()?.to_str()?.parse().ok();
    let (input, job) = number().zip(number()).ok_or(Failure::usage("only dlock starts this"))?;
    block_on(serve(arguments.collect(), input, Terminal::open(Pid::from_raw(job)))).map(|()| 0)
}

async fn serve(argv: Vec<OsString>, input: RawFd, terminal: Terminal) -> Result<()> {
    let mut link = Link::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let mut children = signal(SignalKind::child())?;
    let Some(Order::Start { token, until, margins, interactive }) = link.receive().await else {
        return Ok(());
    };
    if now() + margins.term >= until {
        link.send(Report::Expiring);
        link.send(Report::Done { had_terminal: false });
        return Ok(());
    }
    let group = match spawn(argv, input, token) {
        Ok(group) => group,
        Err(errno) => {
            link.send(Report::Failed { errno: errno as i32 });
            return Ok(());
        }
    };
    if interactive {
        terminal.lend(group);
    }
    link.send(Report::Started { pid: group.0.as_raw() });

    let mut deadline = Deadline { group, until, margins, stopping: false };
    let mut linked = true;
    loop {
        reap(group, &link);
        if !group.lives() {
            link.send(Report::Done { had_terminal: terminal.reclaim(group) });
            return Ok(());
        }
        let pause = deadline.enforce(&link);
        tokio::select! {
            order = link.receive(), if linked => {
                linked = order.is_some();
                match order {
                    Some(Order::Extend { until }) => deadline.extend(until),
                    Some(Order::Stop { until }) => deadline.stop(until),
                    // Without `dlock` nothing renews the lock, and the command may as well know now.
                    _ => deadline.stop(deadline.until),
                }
            }
            _ = children.recv() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

fn reap(group: Group, link: &Link) {
    for (pid, status) in group::changed_children() {
        if let Some(signal) = status.stopping_signal() {
            if getpgid(Some(pid)) == Ok(group.0) {
                link.send(Report::Stopped { signal });
            }
        } else if pid == group.0 {
            let signal = status.terminating_signal();
            let code = signal.map_or(status.exit_status().unwrap_or_default() as u8, signalled);
            link.send(Report::Exited { code, by_signal: signal.is_some(), alone: !group.lives() });
        }
    }
}

struct Deadline {
    group: Group,
    until: Duration,
    margins: Margins,
    /// Whether the group was told to end. A late renewal does not take that back.
    stopping: bool,
}

impl Deadline {
    fn extend(&mut self, until: Duration) {
        if !self.stopping {
            self.until = until;
        }
    }

    fn stop(&mut self, until: Duration) {
        self.until = self.until.min(until);
        // Once it is time for KILL, a stopped process must not be woken.
        if !std::mem::replace(&mut self.stopping, true) && self.left() > self.margins.kill {
            self.group.wake_with(Signal::SIGTERM);
        }
    }

    /// Sends whichever signal is due, and says how long the next can wait.
    fn enforce(&mut self, link: &Link) -> Duration {
        if !self.stopping && self.left() <= self.margins.term {
            self.stop(self.until);
            link.send(Report::Expiring);
        }
        let left = self.left();
        if left <= self.margins.kill {
            self.group.signal(Signal::SIGKILL);
            return LONGEST_SLEEP;
        }
        let next = if self.stopping { self.margins.kill } else { self.margins.term };
        left.saturating_sub(next).min(LONGEST_SLEEP)
    }

    fn left(&self) -> Duration {
        self.until.saturating_sub(now())
    }
}
