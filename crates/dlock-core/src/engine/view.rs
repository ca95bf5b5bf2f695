//! What callers see of a claim.

use std::{sync::Mutex, time::Duration};

use tokio::sync::Notify;

use crate::backend::Moment;
use crate::{Error, LossReason, Result, locked};

#[derive(Clone, Debug)]
pub(super) enum Stage {
    /// The server has not said how the claim stands.
    Pending,
    /// It waits behind others.
    Waiting,
    /// It does not wait, and others are ahead.
    Refused,
    /// It lost its place before it was granted. The caller makes a new claim.
    Dropped,
    Failed(Error),
    /// Valid until the moment given, and `then` lost, unless it is renewed.
    Held {
        token: u64,
        until: Moment,
        then: LossReason,
    },
    Lost {
        token: u64,
        reason: LossReason,
    },
}

#[derive(Debug)]
pub(super) struct Seen {
    pub stage: Stage,
    /// Why the latest request came to nothing, if it did.
    pub trouble: Option<Error>,
    /// When the server last said that it must wait.
    pub heard: Option<Moment>,
    /// Whether a guard was made from the grant.
    pub taken: bool,
    /// How the release went, once there is nothing more to wait for.
    pub withdrawn: Option<Result<()>>,
}

impl Seen {
    /// The validity left. Seeing that there is none makes the loss final, so a renewal that is
    /// confirmed a moment later cannot undo what a holder was told.
    pub(super) fn validity(&mut self) -> Result<Duration, LossReason> {
        match self.stage {
            Stage::Held { token, until, then } => match until - Moment::now() {
                Duration::ZERO => {
                    self.stage = Stage::Lost { token, reason: then };
                    Err(then)
                }
                left => Ok(left),
            },
            Stage::Lost { reason, .. } => Err(reason),
            _ => Err(LossReason::Released),
        }
    }

    /// Ends a grant. The first reason stands.
    pub(super) fn lose(&mut self, reason: LossReason) {
        if let (Ok(_), &Stage::Held { token, .. }) = (self.validity(), &self.stage) {
            self.stage = Stage::Lost { token, reason };
        }
    }

    pub(super) fn is_unsettled(&self) -> bool {
        matches!(self.stage, Stage::Pending | Stage::Waiting)
    }
}

/// The state that a claim's callers and guards share with the background task.
#[derive(Debug)]
pub(crate) struct View {
    seen: Mutex<Seen>,
    changed: Notify,
}

impl View {
    pub(super) fn new() -> Self {
        let seen = Seen {
            stage: Stage::Pending,
            trouble: None,
            heard: None,
            taken: false,
            withdrawn: None,
        };
        Self { seen: Mutex::new(seen), changed: Notify::new() }
    }

    /// Reads the state, or changes it in a way that nobody waits for.
    pub(super) fn with<T>(&self, access: impl FnOnce(&mut Seen) -> T) -> T {
        access(&mut locked(&self.seen))
    }

    pub(super) fn publish(&self, change: impl FnOnce(&mut Seen)) {
        self.with(change);
        self.changed.notify_waiters();
    }

    pub(super) async fn until(&self, condition: impl Fn(&Seen) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.with(|seen| condition(seen)) {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn validity(&self) -> Result<Duration, LossReason> {
        self.with(Seen::validity)
    }

    /// Runs on the caller's own timer, so it does not depend on the background task or on I/O.
    pub(crate) async fn lost(&self) -> LossReason {
        // tokio's timers stand still while the machine is suspended.
        const LONGEST_SLEEP: Duration = Duration::from_secs(1);
        loop {
            let changed = self.changed.notified();
            match self.validity() {
                Ok(left) => drop(tokio::time::timeout(left.min(LONGEST_SLEEP), changed).await),
                Err(reason) => return reason,
            }
        }
    }
}
