//! The exclusive lock.

use std::time::Duration;

use crate::engine::Contender;
use crate::{Grant, Guard, Mode, Result};

/// A named lock with one holder at a time. Making one does no I/O.
///
/// ```
/// # async fn send_report(_: u64) {}
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let sent = locks.mutex("report").try_run(|grant| send_report(grant.token().get())).await?;
/// assert!(sent.is_some());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Mutex(Contender);

impl Mutex {
    pub(crate) fn new(contender: Contender) -> Self {
        Self(contender)
    }

    /// The same lock with a fixed lease: it is lost and freed `limit` after the grant, whatever its
    /// holder does. If the holder dies, it is freed after T as usual.
    pub fn hold_at_most(&self, limit: Duration) -> Self {
        Self(self.0.at_most(limit))
    }

    /// The same lock, kept until `time` after the grant even if its guard is released sooner. That
    /// stops a host whose clock is late from running a scheduled job again.
    ///
    /// [`close`](crate::Locks::close) waits for it. It does not survive the process: if that ends
    /// first, the lock is freed after T.
    pub fn hold_at_least(&self, time: Duration) -> Self {
        Self(self.0.at_least(time))
    }

    /// Waits for the lock, in order of arrival.
    ///
    /// # Errors
    ///
    /// It rides out an outage of up to T, and then fails with
    /// [`Unavailable`](crate::ErrorKind::Unavailable). Other errors come at once.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the claim is withdrawn in the background, and its place in the queue is lost.
    pub async fn lock(&self) -> Result<Guard> {
        self.0.wait(Mode::Exclusive).await
    }

    /// Takes the lock if nobody holds or awaits it. It answers within T/4, and `None` always means
    /// busy: a server that is out of reach is an error.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        self.try_lock_for(Duration::ZERO).await
    }

    /// Waits up to `patience` for the lock, and then up to T/4 for the server to confirm that the
    /// wait is over. A wait that ends during an outage is an error, not `None`.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock_for(&self, patience: Duration) -> Result<Option<Guard>> {
        self.0.attempt(Mode::Exclusive, patience).await
    }

    /// Takes the lock, runs the work and releases.
    ///
    /// If the lock is lost, the work is dropped and the result is [`Lost`](crate::ErrorKind::Lost).
    /// Dropping work does not recall the requests that it has already sent, which is what the
    /// [token](Grant::token) is for.
    ///
    /// # Cancel safety
    ///
    /// Dropping it drops the work, and then releases the lock.
    pub async fn run<W: Future>(&self, work: impl FnOnce(Grant) -> W) -> Result<W::Output> {
        self.lock().await?.run(work).await
    }

    /// Like [`run`](Self::run), but skips the work and returns `None` if the lock is busy.
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Self::run).
    pub async fn try_run<W: Future>(
        &self,
        work: impl FnOnce(Grant) -> W,
    ) -> Result<Option<W::Output>> {
        match self.try_lock().await? {
            Some(guard) => guard.run(work).await.map(Some),
            None => Ok(None),
        }
    }
}
