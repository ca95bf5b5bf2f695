//! The controlling terminal, which only one process group has at a time.
//!
//! SIGTTOU must be blocked, or taking the terminal back would stop the caller.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::sys::signal::Signal::SIGINT;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpid, getsid, tcgetpgrp, tcsetpgrp};

use super::{group::Group, signals};

pub(super) struct Terminal {
    device: Option<File>,
    /// The group of `dlock`, which it shares with the rest of its pipeline or script.
    job: Group,
}

/// Whether the command should have the terminal before it asks. In a pipeline it must not, since a
/// neighbour such as `less` may need it.
pub(super) fn is_interactive() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

impl Terminal {
    pub(super) fn open(job: Pid) -> Self {
        Self { device: File::open("/dev/tty").ok(), job: Group(job) }
    }

    pub(super) fn job(&self) -> Group {
        self.job
    }

    /// Whether there is a terminal, and another group than ours has it.
    pub(super) fn is_background(&self) -> bool {
        self.foreground().is_some_and(|group| group != self.job)
    }

    /// Gives the command the terminal if it is ours to give, and says whether the command has it.
    pub(super) fn lend(&self, command: Group) -> bool {
        self.foreground().is_some_and(|it| it == command || it == self.job && self.give(command))
    }

    /// Takes the terminal back from the command, or from a job that it started and that is gone.
    /// Says whether it did.
    pub(super) fn reclaim(&self, command: Group) -> bool {
        self.foreground().is_some_and(|it| (it == command || !it.lives()) && self.give(self.job))
    }

    /// Its settings, unless they are another job's.
    pub(super) fn settings(&self) -> Option<Termios> {
        tcgetattr(self.own_device()?).ok()
    }

    pub(super) fn restore(&self, settings: &Termios) {
        if let Some(device) = self.own_device() {
            let _ = tcsetattr(device, SetArg::TCSANOW, settings);
        }
    }

    /// Ends this process as Ctrl-C would have, if it is a shell's foreground job. A shell leaves a
    /// loop or a script only if it got SIGINT too, and its child died of it. An exit code won't do.
    pub(super) fn end_by_ctrl_c(&self, only_the_command_got_it: bool) {
        if self.foreground() == Some(self.job) && getsid(None) != Ok(getpid()) {
            if only_the_command_got_it {
                self.job.signal(SIGINT);
            }
            signals::obey(SIGINT);
        }
    }

    fn own_device(&self) -> Option<&File> {
        self.device.as_ref().filter(|_| !self.is_background())
    }

    fn foreground(&self) -> Option<Group> {
        // A group outside our PID namespace reads as 0, which in a signal would mean our own.
        tcgetpgrp(self.device.as_ref()?).ok().filter(|pid| pid.as_raw() > 0).map(Group)
    }

    fn give(&self, group: Group) -> bool {
        self.device.as_ref().is_some_and(|device| tcsetpgrp(device, group.0).is_ok())
    }
}
