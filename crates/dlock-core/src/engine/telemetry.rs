//! Spans, events and metrics. No metric has a lock's name as a label.

use tracing::{Span, debug, warn};

use crate::backend::{Claim, Moment, Op};
use crate::{Error, LossReason, Mode};

pub(super) fn wait_span(name: &str, mode: Mode) -> Span {
    tracing::debug_span!("dlock.wait", ?name, %mode)
}

pub(super) fn failed(op: Op, claims: usize, error: &Error) {
    if op == Op::Renew {
        warn!(claims, %error, "renewal failed");
    } else {
        debug!(?op, claims, %error, "request failed");
    }
}

pub(super) fn paused(claim: &Claim, why: &Error) {
    warn!(name = ?claim.name, "waiting: {why}");
}

pub(super) fn lost(claim: &Claim, token: u64, reason: LossReason) {
    warn!(name = ?claim.name, token, %reason, "lock lost");
    #[cfg(feature = "metrics")]
    metrics::counter!("dlock_lost_total", "reason" => format!("{reason:?}").to_lowercase())
        .increment(1);
}

/// Counts a claim as waiting or as held, until it is dropped.
#[derive(Debug)]
pub(super) struct Meter {
    held: bool,
    since: Moment,
}

impl Meter {
    pub(super) fn waiting(now: Moment) -> Self {
        Self::start(false, now)
    }

    pub(super) fn granted(&mut self, claim: &Claim, token: u64, now: Moment) {
        let waited = now - self.since;
        debug!(name = ?claim.name, mode = %claim.mode, token, ?waited, "lock granted");
        #[cfg(feature = "metrics")]
        {
            metrics::counter!("dlock_grants_total").increment(1);
            metrics::histogram!("dlock_wait_seconds").record(waited);
        }
        *self = Self::start(true, now);
    }

    fn start(held: bool, since: Moment) -> Self {
        let meter = Self { held, since };
        #[cfg(feature = "metrics")]
        meter.gauge().increment(1);
        meter
    }

    #[cfg(feature = "metrics")]
    fn gauge(&self) -> metrics::Gauge {
        if self.held { metrics::gauge!("dlock_held") } else { metrics::gauge!("dlock_waiting") }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        #[cfg(feature = "metrics")]
        self.gauge().decrement(1);
        if self.held {
            debug!(held = ?self.since.elapsed(), "lock released");
            #[cfg(feature = "metrics")]
            metrics::histogram!("dlock_hold_seconds").record(self.since.elapsed());
        }
    }
}
