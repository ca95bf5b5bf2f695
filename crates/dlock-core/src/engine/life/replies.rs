//! What each answer, or the lack of one, does to a claim.

use super::{Life, Phase, Stage, Track, telemetry};
use crate::backend::{Moment, Op, Reply, Request, Status};
use crate::{Error, ErrorKind, LossReason, Result};

/// How many times a claim that does not wait is sent. A dead connection costs one.
const TRIES: u8 = 4;

/// The circumstances of a reply.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Trip {
    pub track: Track,
    pub sent: Moment,
    pub now: Moment,
    /// Seeds the jitter, alike for a whole batch, so that its retries travel together again.
    pub seed: u64,
}

impl Life {
    pub(in crate::engine) fn answer(
        &mut self,
        request: &Request,
        reply: Result<Reply>,
        trip: Trip,
    ) {
        self.slot(trip.track).busy = false;
        // First, so that a late renewal cannot revive a grant.
        self.expire(trip.now);
        let current = match self.phase {
            Phase::Done => false,
            Phase::Leaving(_) => request.op == Op::Withdraw,
            _ => true,
        };
        match reply {
            _ if !current => {}
            Ok(reply) => self.hear(request, reply, trip),
            Err(error) => self.fail(request.op, error, trip),
        }
    }

    fn hear(&mut self, request: &Request, Reply { status, expires }: Reply, trip: Trip) {
        let Trip { sent, now, .. } = trip;
        if self.failing_since.take().is_some() {
            self.view.with(|seen| seen.trouble = None);
        }
        if matches!(status, Status::Held(_) | Status::Waiting) {
            let renewed =
                matches!(request.op, Op::Enter | Op::Renew).then(|| sent + self.rules.ttl);
            if let Some(expires) = expires.or(renewed) {
                self.safe_until = self.safe_until.max(expires - self.rules.margin());
            }
        }
        // "Waiting" is old news if the grant came while the request was under way.
        let overtaken = status == Status::Waiting && request.token.is_none();

        match (self.phase, status) {
            (Phase::Leaving(_), _) => {
                let was_missing = status == Status::Absent && !self.in_doubt;
                let had_guard = self.view.with(|seen| seen.taken);
                self.stored = None;
                let lost = was_missing && had_guard;
                self.finish(if lost { Err(LossReason::Removed.into()) } else { Ok(()) });
            }

            (Phase::Held(_), Status::Revoked) => self.stop(LossReason::Revoked),
            (Phase::Held(_), _) if overtaken || self.token.map(Status::Held) == Some(status) => {
                self.extend();
            }
            (Phase::Held(_), _) => self.stop(LossReason::Removed),

            (_, Status::Held(token)) => {
                self.tries = 0;
                self.grant(token, now);
            }
            (_, Status::Waiting) if overtaken => match self.token {
                Some(token) => self.grant(token, now),
                None => self.wait(Phase::Queued, trip),
            },
            (Phase::Entering, Status::Busy) => self.wait(Phase::Entering, trip),
            (Phase::Entering, Status::Paused(left)) => {
                let why = Error::unavailable(format!(
                    "the server restarted or was promoted, and grants nothing for {left:.1?} more, \
                     until earlier leases have ended (restart_grace)"
                ));
                if !self.claim.waits {
                    return self.end_wait(Stage::Failed(why), now);
                }
                if self.view.with(|seen| seen.trouble.is_none()) {
                    telemetry::paused(&self.claim, &why);
                }
                self.view.with(|seen| (seen.stage, seen.trouble) = (Stage::Pending, Some(why)));
                let pause = left.clamp(self.rules.round() / 32, self.rules.round());
                self.slot(Track::Call).due = Some(now + pause);
            }
            _ => self.end_wait(Stage::Dropped, now),
        }
    }

    /// Passes a renewed lease on to the holder.
    fn extend(&mut self) {
        self.tries = 0;
        let validity = self.validity();
        let told = self.view.with(|seen| {
            if let Stage::Held { until, then, .. } = &mut seen.stage {
                (*until, *then) = validity;
            }
            seen.validity().err()
        });
        // The holder read the clock just after this task did, and saw its validity end.
        if told == Some(LossReason::Expired) {
            self.stop(LossReason::Expired);
        }
    }

    /// Others are ahead, and the claim is queued or will be entered again.
    fn wait(&mut self, phase: Phase, trip: Trip) {
        if !self.claim.waits {
            if phase == Phase::Entering && !self.in_doubt {
                self.stored = None;
            }
            return self.end_wait(Stage::Refused, trip.now);
        }
        self.phase = phase;
        self.view.publish(|seen| {
            (seen.stage, seen.trouble, seen.heard) = (Stage::Waiting, None, Some(trip.now));
        });
        if phase == Phase::Entering || self.rules.polls {
            self.retry(Track::Call, trip);
        } else {
            self.tries = 0;
        }
    }

    fn fail(&mut self, op: Op, error: Error, trip: Trip) {
        let unknown = error.kind() == ErrorKind::Unavailable;
        if unknown && matches!(op, Op::Enter | Op::Withdraw) {
            self.in_doubt = true;
        }
        if op == Op::Enter {
            // A pushed grant may not be for the claim that the next try stores.
            self.token = None;
            self.stored = self.stored.filter(|_| self.in_doubt);
        }
        if self.failing_since.is_none() {
            self.tries = 0;
        }
        self.retry(trip.track, trip);
        if self.is_waiting() && (!unknown || !self.claim.waits && self.tries >= TRIES) {
            return self.end_wait(Stage::Failed(error), trip.now);
        }
        if op == Op::Withdraw && !unknown {
            self.view.publish(|seen| seen.withdrawn = Some(Err(error.clone())));
        }
        self.suffer(&error, trip.now);
    }

    /// Notes an outage, and ends a wait that has borne one for T.
    pub(super) fn suffer(&mut self, error: &Error, now: Moment) {
        let since = *self.failing_since.get_or_insert(now);
        self.view.with(|seen| seen.trouble = Some(error.clone()));
        if self.is_waiting() && now - since >= self.rules.ttl {
            self.end_wait(Stage::Failed(error.clone()), now);
        }
    }

    /// Asks again after a pause, unless a wake-up has come meanwhile.
    fn retry(&mut self, track: Track, Trip { now, seed, .. }: Trip) {
        self.tries = self.tries.saturating_add(1);
        let due = now + self.rules.backoff(self.tries, seed);
        self.slot(track).due.get_or_insert(due);
    }
}
