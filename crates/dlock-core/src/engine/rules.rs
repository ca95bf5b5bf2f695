//! Every span of time that follows from the lease.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::{Feature, Profile};

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub ttl: Duration,
    pub shared_lease: bool,
    /// Whether waiters must ask for their turn.
    pub polls: bool,
}

impl Rules {
    pub(super) fn new(profile: &Profile) -> Self {
        let polls = profile.lacks(Feature::Prompt).is_some();
        Self { ttl: profile.ttl, shared_lease: profile.shared_lease, polls }
    }

    /// From one renewal round to the next.
    pub(super) fn round(self) -> Duration {
        self.ttl / 4
    }

    /// How long a caller waits for one answer: T/4, less room for a late timer.
    pub(super) fn answer(self) -> Duration {
        self.ttl * 9 / 40
    }

    pub(super) fn timeout(self) -> Duration {
        Profile::timeout(self.ttl)
    }

    /// Taken off every lease, for clocks that run at different rates and servers that round.
    pub(super) fn margin(self) -> Duration {
        self.ttl / 50 + Duration::from_millis(2)
    }

    /// The pause before a request that has been made `tries` times: up to T/16 with its jitter.
    pub(super) fn backoff(self, tries: u8, seed: u64) -> Duration {
        let longest = (self.ttl / 32).min(Duration::from_millis(250));
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_micros(500))
            .with_max_delay(longest)
            .with_jitter()
            .with_jitter_seed(seed)
            .without_max_times()
            .build();
        pauses.nth(tries.clamp(1, 12) as usize - 1).unwrap_or(longest)
    }
}
