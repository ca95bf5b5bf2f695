//! The signals that `dlock run` receives.
//!
//! They are blocked and read, not handled. So each keeps the action that `dlock` inherited: for the
//! command, and for when `dlock` must stop or die by one itself.

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::failure::Result;

/// Those that ask a program to end.
pub(super) const ENDING: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Those that end a program unless it has a use for them.
const PRIVATE: [Signal; 3] = [SIGUSR1, SIGUSR2, SIGALRM];
const TERMINAL: [Signal; 5] = [SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU, SIGWINCH];

pub(super) struct Signals(UnboundedReceiver<Signal>);

impl Signals {
    /// Must come before any other thread starts, since threads inherit the mask.
    pub(super) fn catch() -> Result<Self> {
        let ignored = ignored();
        let fatal =
            ENDING.into_iter().chain(PRIVATE).filter(|&it| ignored >> (it as u8 - 1) & 1 == 0);
        let set: SigSet = fatal.chain(TERMINAL).collect();
        set.thread_block()?;
        let (sender, receiver) = unbounded_channel();
        let read = move || while set.wait().is_ok_and(|signal| sender.send(signal).is_ok()) {};
        std::thread::Builder::new().spawn(read)?;
        Ok(Self(receiver))
    }

    /// Safe to drop.
    pub(super) async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// Does some work while no command runs, or drops it for a signal that ends programs.
    pub(super) async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> std::result::Result<T, Signal> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                signal = self.next() => match signal {
                    SIGTSTP => obey(SIGTSTP),
                    _ if TERMINAL.contains(&signal) => {}
                    _ => return Err(signal),
                },
                output = &mut work => return Ok(output),
            }
        }
    }
}

/// Takes a signal's inherited action. After a stop, it returns once the process is continued, or at
/// once if there is no shell that could continue it.
pub(super) fn obey(signal: Signal) {
    let set = SigSet::from(signal);
    let _ = raise(signal).and_then(|()| set.thread_unblock()).and_then(|()| set.thread_block());
}

/// The signals that our caller, such as `nohup`, set to be ignored: bit n - 1 for signal n. Linux
/// delivers them all the same while they are blocked.
fn ignored() -> u128 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
