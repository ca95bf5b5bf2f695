//! The counting semaphore.

use std::{num::NonZeroU32, time::Duration};

use crate::engine::Contender;
use crate::{Error, Guard, Mode, Result};

/// A named lock with up to a fixed number of holders, served in order of arrival.
///
/// A client whose number of permits differs from that of the live claims gets an
/// [`InvalidInput`](crate::ErrorKind::InvalidInput). An [`Owner`](crate::Owner) has at most one
/// permit, which it re-enters.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let exports = locks.semaphore("exports", 2);
/// let permits = (exports.acquire().await?, exports.acquire().await?);
/// assert!(exports.try_acquire().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Semaphore {
    contender: Contender,
    permits: u32,
}

impl Semaphore {
    pub(crate) fn new(contender: Contender, permits: u32) -> Self {
        Self { contender, permits }
    }

    /// See [`Mutex::hold_at_most`](crate::Mutex::hold_at_most).
    pub fn hold_at_most(&self, limit: Duration) -> Self {
        Self { contender: self.contender.at_most(limit), ..*self }
    }

    /// See [`Mutex::hold_at_least`](crate::Mutex::hold_at_least).
    pub fn hold_at_least(&self, time: Duration) -> Self {
        Self { contender: self.contender.at_least(time), ..*self }
    }

    /// Waits for a permit, as [`Mutex::lock`](crate::Mutex::lock) does.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the claim is withdrawn in the background.
    pub async fn acquire(&self) -> Result<Guard> {
        self.contender.wait(self.mode()?).await
    }

    /// Takes a permit if that needs no wait, as [`Mutex::try_lock`](crate::Mutex::try_lock) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Self::acquire).
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        self.try_acquire_for(Duration::ZERO).await
    }

    /// Waits up to `patience`, as [`Mutex::try_lock_for`](crate::Mutex::try_lock_for) does.
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Self::acquire).
    pub async fn try_acquire_for(&self, patience: Duration) -> Result<Option<Guard>> {
        self.contender.attempt(self.mode()?, patience).await
    }

    fn mode(&self) -> Result<Mode> {
        let permits = NonZeroU32::new(self.permits);
        permits.map(Mode::Permit).ok_or_else(|| Error::invalid("a semaphore has at least 1 permit"))
    }
}
