//! The caller's side of taking a lock.

use std::{sync::Arc, time::Duration};

use tokio::time::{timeout, timeout_at};
use tracing::Instrument;

use super::life::Terms;
use super::view::{Seen, Stage};
use super::{Hold, Scope, no_answer, telemetry};
use crate::backend::Moment;
use crate::{Error, ErrorKind, Feature, Guard, Holder, LossReason, Mode, Result, limits};

/// Everything about a call but its mode and its patience.
#[derive(Clone, Debug)]
pub(crate) struct Contender {
    pub scope: Scope,
    pub name: Arc<str>,
    pub(super) terms: Terms,
    /// Stands in for the client's holder.
    pub(super) holder: Option<Arc<Holder>>,
}

impl Contender {
    pub(crate) fn at_most(&self, limit: Duration) -> Self {
        Self { terms: Terms { at_most: Some(limit), ..self.terms }, ..self.clone() }
    }

    pub(crate) fn at_least(&self, time: Duration) -> Self {
        Self { terms: Terms { at_least: time, ..self.terms }, ..self.clone() }
    }

    pub(crate) fn labelled(&self, label: &str) -> Result<Self> {
        limits::check_label(label)?;
        let holder = Holder { label: label.into(), ..Holder::clone(&self.scope.client.holder) };
        Ok(Self { holder: Some(Arc::new(holder)), ..self.clone() })
    }

    pub(crate) async fn wait(&self, mode: Mode) -> Result<Guard> {
        self.check(mode)?;
        let waiting = async {
            loop {
                let hold = Hold::obtain(self, mode, true)?;
                hold.view.until(|seen| !seen.is_unsettled()).await;
                if let Some(token) = hold.view.with(|seen| take(seen, !hold.claim.waits))? {
                    return Ok(Guard::new(hold, token));
                }
            }
        };
        waiting.instrument(telemetry::wait_span(&self.name, mode)).await
    }

    pub(crate) async fn attempt(&self, mode: Mode, patience: Duration) -> Result<Option<Guard>> {
        self.check(mode)?;
        let waiting = self.attempt_until(mode, Moment::now() + patience);
        waiting.instrument(telemetry::wait_span(&self.name, mode)).await
    }

    async fn attempt_until(&self, mode: Mode, deadline: Moment) -> Result<Option<Guard>> {
        let answer = self.scope.client.rules.answer();
        loop {
            let now = Moment::now();
            let (waits, answer_by) = (now < deadline, now.min(deadline) + answer);
            if now >= answer_by {
                return Err(no_answer(answer));
            }
            let hold = Hold::obtain(self, mode, waits)?;
            if waits {
                let settled = hold.view.until(|seen| !seen.is_unsettled());
                let _ = timeout_at(deadline.instant(), settled).await;
            }
            // However short the patience, only the server can say that the lock is busy.
            let answered = hold.view.until(|seen| !matches!(seen.stage, Stage::Pending));
            let _ = timeout_at(answer_by.instant(), answered).await;

            let (token, stage, trouble) = hold.view.with(|seen| {
                (take(seen, waits && !hold.claim.waits), seen.stage.clone(), seen.trouble.clone())
            });
            match (token?, stage) {
                (Some(token), _) => return Ok(Some(Guard::new(hold, token))),
                (_, Stage::Pending) => return Err(trouble.unwrap_or_else(|| no_answer(answer))),
                (_, Stage::Waiting) => return self.give_up(hold).await.map(|()| None),
                (_, Stage::Refused) if !waits => {
                    // Busy is the answer either way, but the next caller should not meet this claim.
                    let _ = timeout_at(answer_by.instant(), Hold::release(hold)).await;
                    return Ok(None);
                }
                _ => {}
            }
        }
    }

    /// Ends a wait with a word from the server, which shows that it did not end in a silent outage.
    async fn give_up(&self, hold: Arc<Hold>) -> Result<()> {
        if Arc::strong_count(&hold) == 1 {
            return Hold::release(hold).await;
        }
        // Another call of the same owner waits on, so no withdrawal will bring that word.
        let (client, asked) = (&self.scope.client, Some(Moment::now()));
        client.notifier.wake(hold.claim.id);
        let heard = |seen: &Seen| seen.heard >= asked || !seen.is_unsettled();
        let _ = timeout(client.rules.answer(), hold.view.until(heard)).await;
        hold.view.with(|seen| match &seen.stage {
            Stage::Failed(error) => Err(error.clone()),
            _ if heard(seen) => Ok(()),
            _ => Err(seen.trouble.clone().unwrap_or_else(|| no_answer(client.rules.answer()))),
        })
    }

    fn check(&self, mode: Mode) -> Result<()> {
        limits::check_name(&self.name)?;
        self.terms.check()?;
        let client = &self.scope.client;
        client.check_open()?;
        match mode {
            Mode::Exclusive => Ok(()),
            Mode::Shared => client.profile.require(Feature::Shared),
            Mode::Permit(_) => client.profile.require(Feature::Permits),
        }
    }
}

/// The token to make a guard with, if the claim has come to that. A caller is `more_patient` if it
/// waits, and has joined its owner's claim that does not.
fn take(seen: &mut Seen, more_patient: bool) -> Result<Option<u64>> {
    let _ = seen.validity();
    match seen.stage {
        Stage::Failed(ref error) if more_patient && error.kind() == ErrorKind::Unavailable => {
            Ok(None)
        }
        Stage::Failed(ref error) => Err(error.clone()),
        Stage::Lost { reason: LossReason::Closed, .. } => Err(Error::closed()),
        Stage::Lost { reason, .. } if seen.taken => Err(reason.into()),
        // A limit that is over before the caller wakes would be over next time too.
        Stage::Held { token, .. } | Stage::Lost { token, reason: LossReason::TimeLimit } => {
            seen.taken = true;
            Ok(Some(token))
        }
        _ => Ok(None),
    }
}
