//! The life of a claim: a state machine with no I/O.
//!
//! ```text
//! Entering ─► Queued ─► Confirming ─► Held ─► Leaving ─► Done
//! ```
//!
//! Any step but the first and last may be skipped. Events change the state, here and in
//! [`replies`], and [`Life::plan`] then says what to send and when to look again.

mod replies;

use std::{sync::Arc, time::Duration};

pub(super) use self::replies::Trip;
use super::telemetry::{self, Meter};
use super::view::Stage;
use super::{View, no_answer, rules::Rules};
use crate::backend::{Claim, Moment, Op, Request};
use crate::{Error, LossReason, Result};

/// How long a grant lasts, whatever its holder does.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Terms {
    pub at_most: Option<Duration>,
    pub at_least: Duration,
}

impl Terms {
    pub(super) fn check(self) -> Result<()> {
        match self.at_most {
            Some(Duration::ZERO) => Err(Error::invalid("hold_at_most must be more than zero")),
            Some(limit) if limit < self.at_least => {
                Err(Error::invalid("hold_at_least is longer than hold_at_most"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Phase {
    /// Not known to be in the queue.
    Entering,
    Queued,
    /// Granted, with too little of its lease left to start on.
    Confirming,
    /// Granted at that moment.
    Held(Moment),
    /// Not wanted since that moment, and perhaps still stored.
    Leaving(Moment),
    Done,
}

/// A claim has at most one request on each track at a time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Track {
    /// The requests that a caller waits for.
    Call,
    /// The renewal round, which must hold no call up, nor wait for one.
    Round,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// When the next request is due.
    due: Option<Moment>,
    /// Whether one is in the outbox or in flight.
    busy: bool,
}

/// What the driver must do for a claim.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub call: bool,
    pub round: bool,
    pub alarm: Option<Moment>,
}

#[derive(Debug)]
pub(super) struct Life {
    pub claim: Arc<Claim>,
    /// The alarm that the driver has set.
    pub alarm: Option<Moment>,
    view: Arc<View>,
    terms: Terms,
    rules: Rules,
    phase: Phase,
    slots: [Slot; 2],
    meter: Option<Meter>,
    token: Option<u64>,
    /// The lease is safe until then.
    safe_until: Moment,
    /// When a request that can start a lease was last sent, if the claim may be stored.
    stored: Option<Moment>,
    /// Whether a request of unknown outcome may have entered or withdrawn the claim.
    in_doubt: bool,
    /// Requests in a row that failed or found the lock busy.
    tries: u8,
    failing_since: Option<Moment>,
    /// Why the holder was told to stop.
    stopped: Option<LossReason>,
    released: bool,
    closing: bool,
}

impl Life {
    pub(super) fn new(claim: Arc<Claim>, view: Arc<View>, terms: Terms, rules: Rules) -> Self {
        let now = Moment::now();
        Self {
            claim,
            alarm: None,
            view,
            terms,
            rules,
            phase: Phase::Entering,
            slots: [Slot { due: Some(now), busy: false }, Slot::default()],
            meter: Some(Meter::waiting(now)),
            token: None,
            safe_until: now,
            stored: None,
            in_doubt: false,
            tries: 0,
            failing_since: None,
            stopped: None,
            released: false,
            closing: false,
        }
    }

    pub(super) fn is_entering(&self) -> bool {
        self.phase == Phase::Entering
    }

    pub(super) fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    pub(super) fn is_stalled(&self) -> bool {
        matches!(self.phase, Phase::Leaving(_)) && self.failing_since.is_some()
    }

    /// Cuts short the pause before its next call.
    pub(super) fn hurry(&mut self, now: Moment) {
        self.slot(Track::Call).due = Some(now);
    }

    /// Another claim's answer has shown that this one, which does not wait, would be refused.
    pub(super) fn refuse_unsent(&mut self, now: Moment) {
        if self.is_entering() && self.stored.is_none() {
            self.end_wait(Stage::Refused, now);
        }
    }

    /// Why the claim may still be on the server, if it ended without a confirmed withdrawal.
    pub(super) fn abandoned(&self) -> Option<Error> {
        self.stored.and_then(|_| self.view.with(|seen| seen.withdrawn.clone()?.err()))
    }

    /// Its last caller or guard is gone.
    pub(super) fn release(&mut self, now: Moment) {
        self.released = true;
        if self.is_waiting() {
            self.leave(now);
        } else if self.linger().is_some_and(|end| now < end) {
            self.view.publish(|seen| seen.withdrawn = Some(Ok(())));
        }
    }

    pub(super) fn close(&mut self, now: Moment) {
        self.closing = true;
        if self.is_waiting() {
            self.end_wait(Stage::Failed(Error::closed()), now);
        }
        self.stop(LossReason::Closed);
    }

    /// A hint that its turn may have come, or with a token, the grant itself.
    pub(super) fn wake(&mut self, token: Option<u64>, now: Moment) {
        // A repeated `Enter` may have stored the claim anew, and the grant be for the time before.
        match (self.phase, token.filter(|_| !self.in_doubt)) {
            (Phase::Queued, Some(token)) => self.grant(token, now),
            // It overtook the reply, which says how long the lease runs.
            (Phase::Entering, Some(token)) => self.token = Some(token),
            (Phase::Entering | Phase::Queued, None) => self.hurry(now),
            _ => {}
        }
    }

    /// A renewal round begins. `outage` is the client's latest failure, if nothing worked since.
    pub(super) fn round(&mut self, outage: Option<&Error>, now: Moment) {
        if matches!(self.phase, Phase::Queued | Phase::Held(_)) {
            self.slot(Track::Round).due = Some(now);
        }
        // In a long outbox, its own request may not get to fail in time.
        if let Some(error) = outage {
            self.suffer(error, now);
        }
    }

    /// Applies the passing of time, and says what to do next.
    pub(super) fn plan(&mut self, now: Moment) -> Plan {
        let mut plan = Plan { alarm: self.expire(now), ..Plan::default() };
        for (slot, send) in self.slots.iter_mut().zip([&mut plan.call, &mut plan.round]) {
            match slot.due.filter(|_| !slot.busy) {
                Some(due) if due <= now => (slot.busy, *send) = (true, true),
                due => plan.alarm = earliest([plan.alarm, due]),
            }
        }
        plan
    }

    /// The request to send now. It is chosen this late because the claim may have moved on.
    pub(super) fn request(&mut self, track: Track, now: Moment) -> Option<Request> {
        let op = match (track, self.phase) {
            (Track::Call, Phase::Entering) => Some(Op::Enter),
            (Track::Call, Phase::Queued) => Some(Op::Check),
            (Track::Call, Phase::Leaving(_)) => Some(Op::Withdraw),
            (Track::Call, Phase::Confirming) | (Track::Round, Phase::Queued) => Some(Op::Renew),
            (Track::Round, Phase::Held(_)) if self.is_renewed(now) => Some(Op::Renew),
            _ => None,
        };
        *self.slot(track) = Slot { due: None, busy: op.is_some() };
        if matches!(op, Some(Op::Enter | Op::Renew)) {
            self.stored = Some(now);
        }
        Some(Request { op: op?, claim: self.claim.clone(), token: self.token })
    }

    /// Ends whatever time has ended, and returns when it might next.
    fn expire(&mut self, now: Moment) -> Option<Moment> {
        if let Phase::Held(_) = self.phase {
            let (end, reason) = self.validity();
            let linger = self.linger().filter(|&end| now < end);
            if now >= end {
                self.stop(reason);
            } else if !self.released || linger.is_some() {
                // A healthy holder needs no alarm: its view has a timer, and the next round looks.
                let at_risk = self.stopped.is_some() || self.failing_since.is_some();
                let limited = self.terms.at_most.is_some();
                return earliest([linger, (at_risk || limited).then_some(end)]);
            }
            self.leave(now);
        }
        let (Phase::Leaving(since), Some(stored)) = (self.phase, self.stored) else { return None };
        // Both wait for a failure, so that a long outbox alone abandons nothing.
        let failing_since = self.failing_since?.max(since);
        let lapsed = (!self.rules.shared_lease).then(|| stored + self.rules.ttl);
        let end = earliest([lapsed, self.closing.then(|| failing_since + self.rules.round())])?;
        if now < end {
            return Some(end);
        }
        let trouble = self.view.with(|seen| seen.trouble.clone());
        self.finish(Err(trouble.unwrap_or_else(|| no_answer(self.rules.timeout()))));
        None
    }

    fn grant(&mut self, token: u64, now: Moment) {
        self.token = Some(token);
        // A hand-off does not extend a claim.
        if self.safe_until - now < self.rules.ttl / 2 {
            let again = self.phase == Phase::Confirming;
            let pause = if again { self.rules.round() / 8 } else { Duration::ZERO };
            self.slot(Track::Call).due = Some(now + pause);
            self.phase = Phase::Confirming;
            return;
        }
        self.phase = Phase::Held(now);
        self.slot(Track::Call).due = None;
        if let Some(meter) = &mut self.meter {
            meter.granted(&self.claim, token, now);
        }
        let (until, then) = self.validity();
        let held = Stage::Held { token, until, then };
        self.view.publish(|seen| (seen.stage, seen.trouble) = (held, None));
    }

    /// When a grant ends without another renewal, and why.
    fn validity(&self) -> (Moment, LossReason) {
        match (self.phase, self.terms.at_most) {
            (Phase::Held(since), Some(limit)) if since + limit <= self.safe_until => {
                (since + limit, LossReason::TimeLimit)
            }
            _ => (self.safe_until, LossReason::Expired),
        }
    }

    /// Until when `hold_at_least` keeps the claim.
    fn linger(&self) -> Option<Moment> {
        let Phase::Held(since) = self.phase else { return None };
        let applies = !self.terms.at_least.is_zero()
            && matches!(self.stopped, None | Some(LossReason::Closed))
            && self.view.with(|seen| seen.taken);
        applies.then(|| since + self.terms.at_least)
    }

    fn is_renewed(&self, now: Moment) -> bool {
        self.stopped.is_none() || self.linger().is_some_and(|end| now < end)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Entering | Phase::Queued | Phase::Confirming)
    }

    /// Tells the holder to stop. The claim stays until it has, or until its validity ends.
    fn stop(&mut self, reason: LossReason) {
        let (Phase::Held(_), Some(token)) = (self.phase, self.token) else { return };
        if self.stopped.is_none() && !self.released {
            telemetry::lost(&self.claim, token, reason);
        }
        if matches!(self.stopped, None | Some(LossReason::Closed)) {
            self.stopped = Some(reason);
        }
        self.view.publish(|seen| seen.lose(reason));
    }

    fn end_wait(&mut self, stage: Stage, now: Moment) {
        self.leave(now);
        self.view.publish(|seen| seen.stage = stage);
    }

    fn leave(&mut self, now: Moment) {
        (self.meter, self.tries, self.in_doubt, self.failing_since) = (None, 0, false, None);
        if self.stored.is_none() {
            return self.finish(Ok(()));
        }
        self.phase = Phase::Leaving(now);
        self.slot(Track::Call).due = Some(now);
        self.slot(Track::Round).due = None;
    }

    fn finish(&mut self, withdrawn: Result<()>) {
        self.phase = Phase::Done;
        self.view.publish(|seen| seen.withdrawn = Some(withdrawn));
    }

    fn slot(&mut self, track: Track) -> &mut Slot {
        &mut self.slots[track as usize]
    }
}

/// A life is dropped early only if the background task is gone, and then nothing renews it.
impl Drop for Life {
    fn drop(&mut self) {
        if !self.is_done() {
            self.view.publish(|seen| {
                seen.lose(LossReason::Closed);
                seen.withdrawn = Some(Err(Error::closed()));
                if seen.is_unsettled() {
                    seen.stage = Stage::Failed(Error::closed());
                }
            });
        }
    }
}

fn earliest(moments: [Option<Moment>; 2]) -> Option<Moment> {
    moments.into_iter().flatten().min()
}
