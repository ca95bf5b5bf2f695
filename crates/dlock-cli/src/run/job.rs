//! What `dlock` does while the command runs: it passes on validity, signals and the terminal.

use std::time::Duration;

use dlock_any::{Guard, LossReason};
use nix::errno::Errno;
use nix::sys::signal::Signal::{self, *};
use nix::unistd::Pid;

use super::group::Group;
use super::link::{Link, Margins, Order, Report, now};
use super::signals::{self, ENDING, Signals};
use super::terminal::{self, Terminal};
use crate::args::Run;
use crate::failure::{LOST, SYSTEM, signalled};
use crate::text;

/// How a run ended.
#[derive(Default)]
pub(super) struct Ending {
    pub code: u8,
    /// Whether the lock was lost while the command ran.
    pub lost: bool,
    /// Whether a signal asked it to end.
    pub interrupted: bool,
    /// Whether the command had the terminal, so that Ctrl-C reached nobody else.
    pub had_terminal: bool,
}

impl Ending {
    pub(super) fn by(signal: Signal) -> Self {
        Self { code: signalled(signal as i32), interrupted: true, ..Self::default() }
    }
}

/// How far Ctrl-Z has got. The command stops first, so that it never runs on without `dlock`.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Suspension {
    None,
    /// `dlock` got the signal, and has passed it on.
    Asked,
    /// The command has stopped, and the rest of the shell's job has been told to.
    Spreading,
}

pub(super) struct Job<'a> {
    guard: &'a Guard,
    options: &'a Run,
    link: Link,
    terminal: &'a Terminal,
    interactive: bool,
    margins: Margins,
    /// The last end of validity that the guard gave. A guard that is lost gives none.
    until: Duration,
    /// When `--hold-at-most` ends.
    limit: Duration,
    /// Whether the command's first process has ended.
    exited: bool,
    /// Whether a signal ended it.
    killed: bool,
    /// Whether TERM was passed on. Many programs take a second one as an order to hurry.
    terminated: bool,
    suspension: Suspension,
    ending: Ending,
}

impl<'a> Job<'a> {
    pub(super) fn new(
        guard: &'a Guard,
        ttl: Duration,
        options: &'a Run,
        link: Link,
        terminal: &'a Terminal,
    ) -> Self {
        let at_most = options.hold_at_most.unwrap_or(Duration::MAX);
        Self {
            guard,
            options,
            link,
            terminal,
            interactive: terminal::is_interactive(),
            margins: Margins::of(ttl.min(at_most)),
            until: valid_until(guard),
            limit: now().saturating_add(at_most),
            exited: false,
            killed: false,
            terminated: false,
            suspension: Suspension::None,
            ending: Ending::default(),
        }
    }

    /// Returns only when no process of the command is left.
    pub(super) async fn run(mut self, signals: &mut Signals) -> Ending {
        let Self { guard, until, margins, interactive, .. } = self;
        let settings = self.terminal.settings().filter(|_| interactive);
        self.link.send(Order::Start { token: guard.token().get(), until, margins, interactive });
        match self.link.receive().await {
            Some(Report::Started { pid }) => self.watch(Group(Pid::from_raw(pid)), signals).await,
            Some(Report::Failed { errno }) => {
                let errno = Errno::from_raw(errno);
                text::say(&format!("cannot run {:?}: {}", self.options.argv()[0], errno.desc()));
                self.ending.code = if errno == Errno::ENOENT { 127 } else { 126 };
            }
            Some(_) => self.expire(),
            None => self.lose_supervisor(),
        }
        // A shell mends the terminal after a job that a signal ended, but sees only our exit code.
        if let Some(settings) = settings.filter(|_| self.killed) {
            self.terminal.restore(&settings);
        }
        if self.ending.lost {
            self.ending.code = LOST;
        }
        self.ending
    }

    async fn watch(&mut self, group: Group, signals: &mut Signals) {
        let guard = self.guard;
        let period = (self.margins.kill / 2).max(Duration::from_millis(1));
        let mut listening = true;
        loop {
            tokio::select! {
                biased;
                report = self.link.receive() => match report {
                    Some(Report::Done { had_terminal }) => {
                        return self.ending.had_terminal |= had_terminal;
                    }
                    Some(report) => self.hear(report, group),
                    None => {
                        group.kill().await;
                        self.terminal.reclaim(group);
                        return self.lose_supervisor();
                    }
                },
                reason = guard.lost(), if listening => {
                    listening = false;
                    self.give_way(reason);
                }
                signal = signals.next() => self.pass_on(signal, group),
                () = tokio::time::sleep(period) => {}
            }
            self.stand_in(group);
            let until = valid_until(guard);
            // Less than a millisecond is the time between the two readings, and no renewal.
            if until > self.until + Duration::from_millis(1) && guard.is_held() {
                self.until = until;
                self.link.send(Order::Extend { until });
            }
        }
    }

    /// Does what the supervisor should have done by now, in case it has been stopped.
    fn stand_in(&mut self, group: Group) {
        let (now, until) = (now(), self.until);
        // Much later, it was we who were stopped, and the group's number may be another's.
        let due = until <= now + self.margins.kill && now < until + self.margins.term;
        if due && self.guard.valid_for() <= self.margins.kill && group.lives() {
            group.signal(SIGKILL);
            self.expire();
        }
    }

    fn hear(&mut self, report: Report, group: Group) {
        match report {
            Report::Expiring => self.expire(),
            Report::Stopped { signal } => self.follow_stop(signal, group),
            Report::Exited { code, by_signal, alone } => {
                (self.exited, self.killed, self.ending.code) = (true, by_signal, code);
                self.ending.interrupted |= by_signal;
                // From here on Ctrl-C must reach us, to be passed on as TERM.
                self.ending.had_terminal = self.terminal.reclaim(group);
                self.interactive = false;
                if alone || self.ending.lost || self.terminated {
                    return;
                }
                if self.ending.interrupted {
                    self.pass_on(SIGTERM, group);
                } else {
                    text::hint("waiting for the processes that the command left running");
                }
            }
            _ => {}
        }
    }

    fn give_way(&mut self, reason: LossReason) {
        match reason {
            // The supervisor saw these coming, and knows whether the command had ended by then.
            LossReason::Expired | LossReason::TimeLimit => return,
            // The claim stays until we release it or its last validity ends.
            LossReason::Revoked => {}
            // Another may hold the lock already, so KILL follows as soon as after an expiry.
            _ => self.until = self.until.min(now() + self.margins.term),
        }
        self.link.send(Order::Stop { until: self.until });
        self.lose(reason);
    }

    fn expire(&mut self) {
        let limited = self.limit <= self.until + self.margins.kill;
        self.lose(if limited { LossReason::TimeLimit } else { LossReason::Expired });
    }

    fn lose(&mut self, reason: LossReason) {
        if !std::mem::replace(&mut self.ending.lost, true) {
            text::say(&format!("lost {:?}, so the command is ended: {reason}", self.options.name));
        }
    }

    fn lose_supervisor(&mut self) {
        text::say("the supervisor died, so the command is ended");
        (self.killed, self.ending.code) = (true, SYSTEM);
    }

    fn pass_on(&mut self, signal: Signal, group: Group) {
        match signal {
            SIGTSTP if self.suspension == Suspension::Spreading => self.suspend(group),
            SIGTSTP => {
                self.suspension = Suspension::Asked;
                group.signal(SIGTSTP);
            }
            SIGCONT => self.resume(group),
            // A neighbour in our pipeline wants the terminal.
            SIGTTIN | SIGTTOU => {
                if self.terminal.reclaim(group) {
                    self.interactive = false;
                    self.terminal.job().signal(SIGCONT);
                }
            }
            _ if ENDING.contains(&signal) => {
                self.ending.interrupted = true;
                // What a shell started with `&` ignores INT and QUIT.
                let signal = if self.exited { SIGTERM } else { signal };
                self.terminated |= signal == SIGTERM;
                group.wake_with(signal);
            }
            _ => group.signal(signal),
        }
    }

    fn follow_stop(&mut self, signal: i32, group: Group) {
        let wants_terminal = matches!(signal.try_into(), Ok(SIGTTIN | SIGTTOU));
        // SIGCONT would undo a Ctrl-Z that is on its way.
        if wants_terminal && self.suspension == Suspension::None && self.terminal.lend(group) {
            return group.signal(SIGCONT);
        }
        let had_terminal = self.terminal.reclaim(group);
        match self.suspension {
            Suspension::Asked => {
                self.warn_of_suspension();
                self.suspend(group);
            }
            // Had the command been in our group, the terminal would have stopped all of it.
            Suspension::None if wants_terminal || had_terminal => {
                self.warn_of_suspension();
                self.suspension = Suspension::Spreading;
                self.terminal.job().signal(SIGTSTP);
            }
            // Someone stopped the command alone, and it keeps the lock.
            _ => {}
        }
    }

    fn warn_of_suspension(&self) {
        let left = self.guard.valid_for().saturating_sub(self.margins.term);
        let name = &self.options.name;
        text::hint(&format!("resume within {left:.1?}, or {name:?} is lost and the command ended"));
    }

    fn suspend(&mut self, group: Group) {
        signals::obey(SIGTSTP);
        self.suspension = Suspension::None;
        // Without a shell to resume us, we were not stopped, and no SIGCONT will come.
        if !self.terminal.is_background() {
            self.resume(group);
        }
    }

    fn resume(&mut self, group: Group) {
        self.suspension = Suspension::None;
        // Otherwise the supervisor has dealt with the group, whose number may be another's by now.
        if self.guard.is_held() {
            if self.interactive {
                self.terminal.lend(group);
            }
            group.signal(SIGCONT);
        }
    }
}

/// The clock is read first, so a delay between the two readings errs on the early side.
fn valid_until(guard: &Guard) -> Duration {
    now() + guard.valid_for()
}
