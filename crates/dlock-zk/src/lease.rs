//! How long the session surely lives.
//!
//! The leader ends a session T after it last *heard of* it. A follower answers requests by itself,
//! even when it is cut off, and reports them only every half tick, which is at most T/4. So a beat
//! counts once a write that was sent T/4 after its answer has passed through the leader.

use std::{collections::VecDeque, time::Duration};

use dlock_core::backend::Moment;

/// The evidence from one connection.
#[derive(Debug)]
pub(crate) struct Lease {
    ttl: Duration,
    /// When each beat that may not have been reported yet was sent, and answered.
    beats: VecDeque<(Moment, Moment)>,
    /// When the latest request that has had time to be reported was sent.
    reported: Moment,
    proven: Option<Moment>,
}

impl Lease {
    /// The handshake, begun at `dialled`, reaches the leader at once.
    pub(crate) fn new(ttl: Duration, dialled: Moment) -> Self {
        Self { ttl, beats: VecDeque::new(), reported: dialled, proven: None }
    }

    pub(crate) fn beat(&mut self, sent: Moment, answered: Moment) {
        self.beats.push_back((sent, answered));
        self.within_reach(answered);
    }

    /// The expiry that a write sent `now` proves, if it is confirmed.
    pub(crate) fn within_reach(&mut self, now: Moment) -> Moment {
        let lag = self.ttl / 4;
        while let Some((sent, _)) = self.beats.pop_front_if(|(_, answered)| *answered + lag <= now)
        {
            self.reported = sent;
        }
        self.reported + self.ttl
    }

    pub(crate) fn confirm(&mut self, expiry: Moment) {
        self.proven = self.proven.max(Some(expiry));
    }

    pub(crate) fn proven(&self) -> Option<Moment> {
        self.proven
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_beat_counts_from_its_sending_once_a_follower_must_have_reported_it() {
        let start = Moment::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut lease = Lease::new(Duration::from_secs(40), start);
        lease.beat(at(3), at(4));
        lease.beat(at(6), at(9));
        assert_eq!(lease.within_reach(at(13)), at(40));
        assert_eq!(lease.within_reach(at(14)), at(43));
        assert_eq!(lease.within_reach(at(100)), at(46));
        assert_eq!(lease.proven(), None, "beats alone prove nothing");
    }
}
