//! What happened in a run, on one clock for all its processes.

use std::time::Duration;

use dlock_core::{Guard, LossReason};
use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::harness::Promise;

/// The size of every semaphore in a run.
pub(crate) const PERMITS: u32 = 2;

/// A reading of the machine's monotonic clock. Unlike an `Instant`, it can go to another process.
pub(crate) type Time = Duration;

pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Not core's `Mode`: the checker must not share the admission rule that it checks.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Permit,
}

/// A span in which a guard was surely valid, or had promised to be.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Hold {
    pub client: usize,
    pub name: String,
    pub mode: Mode,
    pub token: u64,
    pub from: Time,
    /// The end of the last `valid_for`, until the guard is let go. So a holder that is frozen or
    /// killed still shows a lease that the server ends early.
    pub until: Time,
    /// When the guard was last seen valid.
    pub seen: Time,
    pub lost: bool,
}

impl Hold {
    /// `None` if the guard is lost already.
    pub(crate) fn begin(client: usize, mode: Mode, guard: &Guard) -> Option<Hold> {
        let (name, token, from) = (guard.name().into(), guard.token().get(), now());
        let mut hold =
            Hold { client, name, mode, token, from, until: from, seen: from, lost: false };
        hold.look(guard).then_some(hold)
    }

    /// Whether the guard is valid. The clock is read first, so a delay only shortens the span.
    pub(crate) fn look(&mut self, guard: &Guard) -> bool {
        let (at, left) = (now(), guard.valid_for());
        if !left.is_zero() {
            (self.seen, self.until) = (at, at + left);
        }
        !left.is_zero()
    }

    /// Call this before the guard is released.
    pub(crate) fn end(&mut self, guard: &Guard) {
        self.lost = !self.look(guard);
        // Only an expiry shows that the guard stayed valid for as long as it had promised.
        if !self.lost || guard.lost().now_or_never() != Some(LossReason::Expired) {
            self.until = self.seen;
        }
    }
}

/// An attempt to append to the store's log of a name, which had `length - 1` entries when read.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub client: usize,
    pub name: String,
    pub token: u64,
    pub length: u64,
    pub at: Time,
    pub acknowledged: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    /// What faults are counted by, such as "pause client".
    pub kind: &'static str,
    /// The number of the client or member.
    pub target: usize,
    pub from: Time,
    pub until: Time,
}

/// The kinds of thing that a run can find.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Breach {
    Overlap,
    Token,
    LostWrite,
    Blocked,
    Residue,
    Error,
}

impl Breach {
    pub(crate) fn promise(self) -> Promise {
        match self {
            Self::Overlap => Promise::Exclusion,
            Self::Token | Self::LostWrite => Promise::Fencing,
            Self::Blocked => Promise::Recovery,
            Self::Residue => Promise::NoResidue,
            Self::Error => Promise::HonestErrors,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub breach: Breach,
    /// The lock, if it is about one.
    pub name: Option<String>,
    pub at: Time,
    pub detail: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub start: Time,
    pub holds: Vec<Hold>,
    /// In the order in which the store took them.
    pub writes: Vec<Write>,
    pub faults: Vec<Fault>,
    /// What was seen to be wrong on the spot.
    pub findings: Vec<Finding>,
}

impl History {
    pub(crate) fn new() -> Self {
        Self { start: now(), ..Self::default() }
    }

    pub(crate) fn find(&mut self, breach: Breach, name: Option<&str>, detail: String) {
        self.findings.push(Finding { breach, name: name.map(Into::into), at: now(), detail });
    }

    /// Notes a fault that began at `from` and ends now.
    pub(crate) fn fault(&mut self, kind: &'static str, target: usize, from: Time) {
        self.faults.push(Fault { kind, target, from, until: now() });
    }

    /// Whether the client has been granted the name since that time.
    pub(crate) fn granted(&self, client: usize, name: &str, since: Time) -> bool {
        self.holds
            .iter()
            .rev()
            .any(|hold| hold.from > since && hold.client == client && hold.name == name)
    }

    /// Seconds into the run.
    pub(crate) fn seconds(&self, time: Time) -> f64 {
        time.saturating_sub(self.start).as_secs_f64()
    }

    pub(crate) fn describe(&self, hold: &Hold) -> String {
        let Hold { client, name, mode, token, .. } = hold;
        let (from, until) = (self.seconds(hold.from), self.seconds(hold.until));
        let end = if hold.lost { ", then lost" } else { "" };
        format!(
            "client {client} holds {name} ({mode:?}, token {token}) {from:.4}-{until:.4} s{end}"
        )
    }

    pub(crate) fn describe_fault(&self, Fault { kind, target, from, until }: &Fault) -> String {
        format!("{kind} {target}, {:.4}-{:.4} s", self.seconds(*from), self.seconds(*until))
    }
}
