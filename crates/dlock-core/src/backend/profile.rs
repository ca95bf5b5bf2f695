//! What a backend declares about itself.

use std::{collections::BTreeMap, time::Duration};

use crate::{Error, ErrorKind, Result};

/// Something that a backend may lack.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Feature {
    /// Waiters are served in order of arrival.
    Order,
    /// A release wakes the next waiter. Without this, waiters poll.
    Prompt,
    /// Read locks.
    Shared,
    /// Semaphores.
    Permits,
    /// Seeing and revoking the claims of others, which an election's observers need too.
    Inspection,
}

impl Feature {
    /// Every feature.
    pub const ALL: [Self; 5] =
        [Self::Order, Self::Prompt, Self::Shared, Self::Permits, Self::Inspection];

    fn describe(self) -> &'static str {
        match self {
            Self::Order => "order of arrival",
            Self::Prompt => "prompt wake-ups",
            Self::Shared => "read locks",
            Self::Permits => "semaphores",
            Self::Inspection => "inspection",
        }
    }
}

/// The terms on which a connected backend works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The server, for people: its product, version and set-up.
    pub server: String,
    /// The lease that the server really grants.
    pub ttl: Duration,
    /// How much longer than `ttl` the server may keep a claim that is not renewed, as when its clock
    /// is coarse. It delays recovery. The default is zero.
    pub overrun: Duration,
    /// The most requests in one batch. The default is 1.
    pub batch: usize,
    /// The most batches in flight, for calls and again for the renewal round. The default is 2.
    pub lanes: usize,
    /// Whether the client's claims live on one lease. Such a claim does not end by itself, so its
    /// withdrawal is repeated for as long as the client lives, and the backend must see to it that
    /// an `Enter` which arrives after its own `Withdraw` does not stay. The default is `false`.
    pub shared_lease: bool,
    /// Whether a batch may enter several claims on one name. The default is `false`, which suits a
    /// server that cannot order the writes of one transaction.
    pub orders_entries: bool,
    lacks: BTreeMap<Feature, &'static str>,
}

impl Profile {
    /// The profile of a backend with a mutex and no [`Feature`].
    pub fn new(server: impl Into<String>, ttl: Duration) -> Self {
        let lacks = Feature::ALL.map(|feature| (feature, "the backend does not offer it")).into();
        Self {
            server: server.into(),
            ttl,
            overrun: Duration::ZERO,
            batch: 1,
            lanes: 2,
            shared_lease: false,
            orders_entries: false,
            lacks,
        }
    }

    /// Declares features.
    #[must_use]
    pub fn with(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        for feature in features {
            self.lacks.remove(&feature);
        }
        self
    }

    /// Declares that a feature is missing, and why.
    #[must_use]
    pub fn without(mut self, feature: Feature, reason: &'static str) -> Self {
        self.lacks.insert(feature, reason);
        self
    }

    /// Why the feature is missing, if it is.
    pub fn lacks(&self, feature: Feature) -> Option<&'static str> {
        self.lacks.get(&feature).copied()
    }

    /// How long a call to the backend may take under a lease of `ttl`: a fifth of it, and at most
    /// 10 s. That leaves a renewal that meets a dead connection two more tries.
    pub fn timeout(ttl: Duration) -> Duration {
        (ttl / 5).min(Duration::from_secs(10))
    }

    pub(crate) fn require(&self, feature: Feature) -> Result<()> {
        self.lacks(feature).map_or(Ok(()), |reason| {
            let message = format!("no {} on {}: {reason}", feature.describe(), self.server);
            Err(Error::new(ErrorKind::Unsupported, message))
        })
    }
}
