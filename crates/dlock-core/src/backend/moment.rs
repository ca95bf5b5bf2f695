//! The clock that leases are measured on.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// Longer waits are cut to this, so that no sum of a moment and a duration overflows.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// An instant on a monotonic clock that runs on while the machine is suspended, as the server's
/// does. It also follows tokio's paused time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Moment(Instant);

impl Moment {
    /// Reads the clock.
    pub fn now() -> Self {
        Self(Instant::now() + suspended())
    }

    /// The time since this moment, or zero if it lies ahead.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// This moment on tokio's clock, unless the machine is suspended before it comes.
    pub(crate) fn instant(self) -> Instant {
        self.0 - suspended()
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time.min(CENTURY))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0 - time)
    }
}

/// Saturates at zero.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}

/// How long the machine has been suspended since the first call, in whole milliseconds.
fn suspended() -> Duration {
    static START: LazyLock<(std::time::Instant, boot_time::Instant)> =
        LazyLock::new(|| (std::time::Instant::now(), boot_time::Instant::now()));
    static MILLIS: AtomicU64 = AtomicU64::new(0);

    // In this order, a delay between two readings can only shrink the difference, and the
    // greatest one seen is the true one.
    let total = START.1.elapsed();
    let awake = START.0.elapsed();
    let seen = total.saturating_sub(awake).as_millis() as u64;
    let known = MILLIS.load(Relaxed);
    if seen > known {
        MILLIS.fetch_max(seen, Relaxed);
    }
    Duration::from_millis(seen.max(known))
}
