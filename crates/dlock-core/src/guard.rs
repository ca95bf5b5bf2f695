//! What a holder has: a guard, a view of its grant, and a token.

use std::{fmt, sync::Arc, time::Duration};

use crate::engine::{Hold, View};
use crate::{Error, ErrorKind, Result};

/// A number that rises with each exclusive grant of a name, and fits an `i64`.
///
/// Send it with every write, and have the resource refuse one that is lower than the highest it has
/// seen. That stops a holder that was paused between checking its guard and writing.
///
/// A reader's or a permit's token lies between those of the exclusive grants before and after it.
/// It does not order the holders that share the lock, so it cannot fence them against each other.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let first = locks.mutex("ledger").lock().await?.token();
/// assert!(locks.mutex("ledger").lock().await?.token() > first);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct FencingToken(u64);

impl FencingToken {
    pub(crate) fn new(token: u64) -> Self {
        Self(token)
    }

    /// The number.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why a lock is no longer held.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum LossReason {
    /// No renewal was confirmed in time.
    Expired,
    /// The server no longer has the grant: it was deleted, or the server forgot it.
    Removed,
    /// Someone [revoked](crate::Locks::revoke) it.
    Revoked,
    /// The time given to [`hold_at_most`](crate::Mutex::hold_at_most) is over.
    TimeLimit,
    /// The client was closed, or its runtime shut down.
    Closed,
    /// Its last guard was released.
    Released,
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease could not be renewed in time",
            Self::Removed => "the server no longer has it",
            Self::Revoked => "it was revoked",
            Self::TimeLimit => "its time limit is over",
            Self::Closed => "the client was closed",
            Self::Released => "it was released",
        })
    }
}

impl From<LossReason> for Error {
    fn from(reason: LossReason) -> Self {
        Error::new(ErrorKind::Lost, format!("the lock was lost: {reason}"))
    }
}

/// A view of a held lock, for the code that works under it. It does not keep the lock.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let guard = locks.mutex("report").lock().await?;
/// let grant = guard.grant();
/// assert!(grant.is_held());
/// drop(guard);
/// assert!(!grant.is_held());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Grant {
    view: Arc<View>,
    token: FencingToken,
}

impl Grant {
    /// The grant's fencing token.
    pub fn token(&self) -> FencingToken {
        self.token
    }

    /// Whether the lock is held at this instant. It reads the clock and does no I/O. Once false, it
    /// stays false.
    pub fn is_held(&self) -> bool {
        self.view.validity().is_ok()
    }

    /// How long the lock is safe without another renewal. Zero once it is lost.
    pub fn valid_for(&self) -> Duration {
        self.view.validity().unwrap_or_default()
    }

    /// Resolves once the lock is lost, which is before the server can grant it to another.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop and to call again.
    pub async fn lost(&self) -> LossReason {
        self.view.lost().await
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (token, valid_for) = (self.token.0, self.view.validity());
        f.debug_struct("Grant").field("token", &token).field("valid_for", &valid_for).finish()
    }
}

/// A held lock. It is renewed in the background, and dropping the guard releases it.
///
/// ```
/// # async fn work(_: u64) {}
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let guard = locks.mutex("report").lock().await?;
/// tokio::select! {
///     reason = guard.lost() => eprintln!("stopping: {reason}"),
///     () = work(guard.token().get()) => {}
/// }
/// guard.unlock().await
/// # }
/// ```
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    grant: Grant,
    hold: Arc<Hold>,
}

impl Guard {
    pub(crate) fn new(hold: Arc<Hold>, token: u64) -> Self {
        Self { grant: Grant { view: hold.view.clone(), token: FencingToken(token) }, hold }
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.hold.claim.name
    }

    /// A view of the grant that can be cloned and sent to other tasks.
    pub fn grant(&self) -> Grant {
        self.grant.clone()
    }

    /// See [`Grant::token`].
    pub fn token(&self) -> FencingToken {
        self.grant.token()
    }

    /// See [`Grant::is_held`].
    pub fn is_held(&self) -> bool {
        self.grant.is_held()
    }

    /// See [`Grant::valid_for`].
    pub fn valid_for(&self) -> Duration {
        self.grant.valid_for()
    }

    /// See [`Grant::lost`].
    ///
    /// # Cancel safety
    ///
    /// Safe to drop and to call again.
    pub async fn lost(&self) -> LossReason {
        self.grant.lost().await
    }

    /// Releases the lock, and waits up to T/4 for the server to confirm it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Lost`] if the lock had been lost. [`ErrorKind::Unavailable`] if it was held to
    /// the end but the server has not confirmed the release, which goes on in the background.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the release goes on in the background.
    pub async fn unlock(self) -> Result<()> {
        let validity = self.grant.view.validity();
        let withdrawal = Hold::release(self.hold);
        // Whoever could not renew would only wait for a server that is out of reach.
        let withdrawn =
            if validity == Err(LossReason::Expired) { Ok(()) } else { withdrawal.await };
        validity?;
        withdrawn
    }

    /// Runs work under the guard, drops the work if the lock is lost, and releases.
    pub(crate) async fn run<W: Future>(self, work: impl FnOnce(Grant) -> W) -> Result<W::Output> {
        let output = tokio::select! {
            biased;
            reason = self.lost() => return Err(reason.into()),
            output = async { work(self.grant()).await } => output,
        };
        match self.unlock().await {
            Err(error) if error.kind() == ErrorKind::Lost => Err(error),
            // The work was done under the lock, however long the release takes.
            _ => Ok(output),
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).field("grant", &self.grant).finish()
    }
}
