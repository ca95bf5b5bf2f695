//! The handles that make locks: a client, and a re-entrant identity on it.

use std::{sync::Arc, time::Duration};

use crate::engine::{Client, Scope};
use crate::{Election, MultiGuard, Mutex, Profile, Result, RwLock, Semaphore, lock_all};

/// A client of one lock server. Clones share it.
///
/// Every call through it is a contender of its own, so two tasks that share it exclude each other,
/// and a task that locks one name twice waits for itself. For re-entry, see [`Locks::owner`].
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// let locks = dlock_core::memory::connect("memory://").await?;
/// let guard = locks.mutex("report").lock().await?;
/// assert!(locks.mutex("report").try_lock().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Locks {
    pub(crate) scope: Scope,
}

/// An identity that may take a lock that it already holds.
///
/// It gets the lock again at once, with the same token and time limits, and the last of its guards
/// frees it. Clones are the same owner, so tasks that share one do not exclude each other.
///
/// Asking for a lock that was lost is an [`ErrorKind::Lost`](crate::ErrorKind::Lost) until its
/// guards are gone. Asking in a mode that would wait for the owner itself, such as a write under its
/// read, is an [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let owner = locks.owner();
/// let outer = owner.mutex("a").lock().await?;
/// let inner = owner.mutex("a").lock().await?;
/// assert_eq!(outer.token(), inner.token());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Owner {
    scope: Scope,
}

impl Locks {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { scope: Scope::new(client) }
    }

    /// A new re-entrant identity.
    pub fn owner(&self) -> Owner {
        Owner { scope: self.scope.with_new_owner() }
    }

    /// The lease that the server granted: T.
    pub fn ttl(&self) -> Duration {
        self.profile().ttl
    }

    /// What the server is, and what it can do.
    pub fn profile(&self) -> &Profile {
        &self.scope.client.profile
    }

    /// Refuses new calls, ends waits, tells every guard that it is lost, and waits until each is
    /// dropped or its validity ends. Then it releases everything and ends all background work.
    ///
    /// Call it before the program exits: the release of a dropped guard needs a running runtime.
    ///
    /// # Errors
    ///
    /// If a release could not be confirmed. That claim ends with its lease.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: once polled, closing goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.scope.client.close().await
    }
}

/// The methods that `Locks` and `Owner` have in common.
macro_rules! primitives {
    ($handle:ty) => {
        impl $handle {
            /// The exclusive lock with this name: 1 to 255 bytes, compared byte for byte.
            pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
                Mutex::new(self.scope.contender(name.as_ref()))
            }

            /// The read-write lock with this name. Its write lock is the mutex of that name.
            pub fn rw_lock(&self, name: impl AsRef<str>) -> RwLock {
                RwLock::new(self.scope.contender(name.as_ref()))
            }

            /// The semaphore with this name, which admits at most `permits` holders.
            pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
                Semaphore::new(self.scope.contender(name.as_ref()), permits)
            }

            /// The election with this name. Its leader holds the mutex of that name.
            pub fn election(&self, name: impl AsRef<str>) -> Election {
                Election::new(self.scope.contender(name.as_ref()))
            }

            /// Takes the mutex of each name. It goes in sorted order, so calls cannot deadlock with
            /// each other, and ignores duplicates. If it fails, it releases what it took.
            ///
            /// # Cancel safety
            ///
            /// Safe to drop: whatever it took is released in the background.
            pub async fn lock_all(
                &self,
                names: impl IntoIterator<Item: AsRef<str>>,
            ) -> Result<MultiGuard> {
                lock_all::wait(&self.scope, lock_all::sorted(names)?).await
            }

            /// Like [`lock_all`](Self::lock_all), but `None` if any of them is busy.
            ///
            /// # Cancel safety
            ///
            /// Safe to drop: whatever it took is released in the background.
            pub async fn try_lock_all(
                &self,
                names: impl IntoIterator<Item: AsRef<str>>,
            ) -> Result<Option<MultiGuard>> {
                self.try_lock_all_for(names, Duration::ZERO).await
            }

            /// Like [`lock_all`](Self::lock_all), but `None` if any is still busy after `patience`.
            ///
            /// # Cancel safety
            ///
            /// Safe to drop: whatever it took is released in the background.
            pub async fn try_lock_all_for(
                &self,
                names: impl IntoIterator<Item: AsRef<str>>,
                patience: Duration,
            ) -> Result<Option<MultiGuard>> {
                lock_all::attempt(&self.scope, &lock_all::sorted(names)?, patience).await
            }
        }
    };
}

primitives!(Locks);
primitives!(Owner);
