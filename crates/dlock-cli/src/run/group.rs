//! The command's process group.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, WaitStatus};

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct Group(pub Pid);

impl Group {
    pub(super) fn signal(self, signal: Signal) {
        let _ = killpg(self.0, signal);
    }

    /// Sends a signal that a stopped process must act on too.
    pub(super) fn wake_with(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    /// A process that we may not signal counts, and so does one that nobody has reaped.
    pub(super) fn lives(self) -> bool {
        killpg(self.0, None) != Err(Errno::ESRCH)
    }

    pub(super) async fn kill(self) {
        while self.lives() {
            self.signal(Signal::SIGKILL);
            tokio::time::sleep(Duration::from_millis(5)).await;
            changed_children().for_each(drop);
        }
    }
}

/// Makes this process the parent of its orphaned descendants. A container's first process often
/// reaps nothing, and the group would then seem to live for ever.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// The children that have ended or stopped since the last call.
pub(super) fn changed_children() -> impl Iterator<Item = (Pid, WaitStatus)> {
    // Not nix's `waitpid`, which loses the status of a child that a real-time signal ended.
    let next = || rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()?;
    std::iter::from_fn(next).map(|(pid, status)| (Pid::from_raw(pid.as_raw_pid()), status))
}
