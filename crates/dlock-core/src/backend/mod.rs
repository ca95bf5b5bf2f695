//! The contract between dlock and a server, and the parts that backends share.
//!
//! A backend implements [`Connector`] and [`Backend`], with two required methods each. It says how
//! a claim is stored on one kind of server. Deadlines, renewal, retries, re-entry and clean-up are
//! done for it. The crate `dlock-conformance` tests a backend against the contract.

mod claim;
mod entry;
mod forgetful;
mod link;
mod moment;
mod profile;
mod request;
#[cfg(feature = "tls")]
mod tls;
mod url;

pub use async_trait::async_trait;

pub use self::claim::{Claim, ClaimId, Holder, Mode, escape, unescape};
pub use self::entry::{Entry, Listing, Page};
pub use self::forgetful::Forgetful;
pub use self::link::Link;
pub use self::moment::Moment;
pub use self::profile::{Feature, Profile};
pub use self::request::{Op, Reply, Request, Status};
#[cfg(feature = "tls")]
pub use self::tls::{Identity, Tls};
pub use self::url::{Host, Url};
pub use crate::builder::Settings;
pub use crate::engine::{Notifier, within};
use crate::{Error, ErrorKind, Result};

/// Where a server is and how to reach it. [`Builder`](crate::Builder) makes a client from one.
#[async_trait]
pub trait Connector: Send + Sized {
    /// The connected form.
    type Backend: Backend;

    /// Checks the scheme, and takes this backend's parameters out of the URL. `ttl`, `prefix` and
    /// `label` are already gone, and whatever is left is reported as unknown.
    fn from_url(url: &mut Url) -> Result<Self>;

    /// Reaches the server, so that a wrong address or password fails here, and refuses a set-up
    /// that is known to lose locks. The future is dropped after [`Settings::CONNECT_TIMEOUT`].
    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<Self::Backend>;
}

/// One client's way to keep queues of claims on a server.
///
/// # What a backend must do
///
/// - **Grant by the rule.** A claim holds only while [`Mode::admits`] lets it past every live claim
///   that holds or stands before it. Names are compared byte for byte.
/// - **End leases on the server**, by the server's clock, no sooner than the [`Reply`] says.
/// - **Make tokens rise.** A grant's token is above that of every earlier grant on the name with
///   which it conflicts, is at most `i64::MAX`, and never changes.
/// - **Be safe to repeat.** Any request may arrive twice, or late. It acts only on the claim whose
///   id it carries, and only [`Op::Enter`] creates one. What a late `Enter` creates must end
///   within a lease.
/// - **Fail honestly.** [`ErrorKind::Unavailable`] means that the request may or may not have been
///   applied, and it is sent again. Any other kind means that it changed nothing, and ends the wait.
///   An error is never reported as [`Status::Busy`] or [`Status::Absent`].
///
/// # What it may rely on
///
/// - A batch has at most [`Profile::batch`] requests. Unless [`Profile::orders_entries`] is set,
///   it has at most one `Enter` for each name, which comes after that name's other requests.
/// - A name's requests travel in one batch at a time. The exception is the renewal round, whose
///   batches hold only [`Op::Renew`] and run beside the others.
/// - A claim that may have been stored gets a `Withdraw`, repeated until it succeeds or the lease
///   must have ended. That leaves out only a claim whose first `Enter` failed with a kind other
///   than `Unavailable`, or was `Busy` when the claim does not [wait](Claim::waits).
/// - A call that takes longer than [`Profile::timeout`] is dropped. Its connection may be dead or,
///   unless it is multiplexed, out of step. [`Link`] sees to it that it is not used again.
///
/// # Example
///
/// A backend that adds to another. `docs/writing-a-backend.md` in the repository builds a whole one.
///
/// ```
/// use dlock_core::backend::{Backend, Reply, Request, async_trait};
/// use dlock_core::{Profile, Result};
///
/// struct Logged<B>(B);
///
/// #[async_trait]
/// impl<B: Backend> Backend for Logged<B> {
///     fn profile(&self) -> Profile {
///         Profile::new("a logged server", self.0.profile().ttl)
///     }
///
///     async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
///         eprintln!("{} requests", batch.len());
///         self.0.execute(batch).await
///     }
///
///     async fn close(&self) {
///         self.0.close().await;
///     }
/// }
/// ```
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The lease that the server granted, and what this backend can do. Read once.
    fn profile(&self) -> Profile;

    /// Applies the requests in order, and answers each in that order. An outer error stands for
    /// all of them; an inner one leaves its neighbours alone.
    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>>;

    /// The live claims on a name, holders first, then waiters in order. Part of
    /// [`Feature::Inspection`].
    async fn inspect(&self, _name: &str) -> Result<Vec<Entry>> {
        Err(no_inspection())
    }

    /// One page of the locks whose names start with `prefix`, at a bounded cost to the server.
    /// `cursor` comes from the page before. Part of [`Feature::Inspection`].
    async fn list(&self, _prefix: &str, _cursor: Option<&str>) -> Result<Page> {
        Err(no_inspection())
    }

    /// Marks the entry, so that its renewals answer [`Status::Revoked`] while it goes on blocking
    /// others. With `force`, deletes it instead. An entry that is gone is no error. Part of
    /// [`Feature::Inspection`].
    async fn revoke(&self, _name: &str, _entry: &Entry, _force: bool) -> Result<()> {
        Err(no_inspection())
    }

    /// Ends connections and background tasks. No guard is valid any more, and no call follows. The
    /// future is dropped after [`Profile::timeout`], so stop tasks before waiting for the server.
    async fn close(&self) {}
}

/// Locks a mutex even if it is poisoned: claims are dropped during panics, and must not panic again.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn no_inspection() -> Error {
    Error::new(ErrorKind::Unsupported, "this backend has no inspection")
}
