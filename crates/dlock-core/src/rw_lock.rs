//! The read-write lock.

use std::time::Duration;

use crate::engine::Contender;
use crate::{Guard, Mode, Result};

/// A named lock that readers share and a writer has alone.
///
/// All are served in order of arrival, so a queued writer holds later readers back. Each reader has
/// a lease of its own. An [`Owner`](crate::Owner) re-enters its read even while a writer waits, and
/// may read under its own write, which then lasts until that read ends too.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let prices = locks.rw_lock("prices");
/// let readers = (prices.read().await?, prices.read().await?);
/// assert!(prices.try_write().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RwLock {
    contender: Contender,
}

impl RwLock {
    pub(crate) fn new(contender: Contender) -> Self {
        Self { contender }
    }

    /// See [`Mutex::hold_at_most`](crate::Mutex::hold_at_most).
    pub fn hold_at_most(&self, limit: Duration) -> Self {
        Self { contender: self.contender.at_most(limit) }
    }

    /// See [`Mutex::hold_at_least`](crate::Mutex::hold_at_least).
    pub fn hold_at_least(&self, time: Duration) -> Self {
        Self { contender: self.contender.at_least(time) }
    }

    /// Waits for a read lock, as [`Mutex::lock`](crate::Mutex::lock) does.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the claim is withdrawn in the background.
    pub async fn read(&self) -> Result<Guard> {
        self.contender.wait(Mode::Shared).await
    }

    /// Takes a read lock if that needs no wait, as [`Mutex::try_lock`](crate::Mutex::try_lock) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`read`](Self::read).
    pub async fn try_read(&self) -> Result<Option<Guard>> {
        self.try_read_for(Duration::ZERO).await
    }

    /// Waits up to `patience`, as [`Mutex::try_lock_for`](crate::Mutex::try_lock_for) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`read`](Self::read).
    pub async fn try_read_for(&self, patience: Duration) -> Result<Option<Guard>> {
        self.contender.attempt(Mode::Shared, patience).await
    }

    /// Waits for the write lock, as [`Mutex::lock`](crate::Mutex::lock) does.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the claim is withdrawn in the background.
    pub async fn write(&self) -> Result<Guard> {
        self.contender.wait(Mode::Exclusive).await
    }

    /// Takes the write lock if that needs no wait, as [`Mutex::try_lock`](crate::Mutex::try_lock) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn try_write(&self) -> Result<Option<Guard>> {
        self.try_write_for(Duration::ZERO).await
    }

    /// Waits up to `patience`, as [`Mutex::try_lock_for`](crate::Mutex::try_lock_for) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn try_write_for(&self, patience: Duration) -> Result<Option<Guard>> {
        self.contender.attempt(Mode::Exclusive, patience).await
    }
}
