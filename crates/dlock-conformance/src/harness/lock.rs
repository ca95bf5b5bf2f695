//! One interface to every kind of lock, so that a case is written once, and its grants are checked.

use std::num::NonZeroU32;
use std::{ops::Deref, time::Duration};

use anyhow::{Context, bail, ensure};
use dlock_core::{ErrorKind, Feature, Guard, Locks, Mode, Owner, Result};
use serde::{Deserialize, Serialize};

use super::{PATIENCE, Task, eventually, ledger::Ledger, soon, within};

/// A way to claim a name.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Kind {
    Mutex,
    Write,
    Read,
    Permit(u32),
    /// A campaign, with the value [`Kind::CANDIDATE`].
    Leader,
    /// A mutex that is held for at least this long.
    AtLeast(Duration),
}

impl Kind {
    pub(crate) const CANDIDATE: &str = "candidate";

    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Read => Mode::Shared,
            Self::Permit(permits) => NonZeroU32::new(permits).map_or(Mode::Exclusive, Mode::Permit),
            _ => Mode::Exclusive,
        }
    }

    pub(crate) fn feature(self) -> Option<Feature> {
        match self {
            Self::Read => Some(Feature::Shared),
            Self::Permit(_) => Some(Feature::Permits),
            _ => None,
        }
    }

    /// The kind that waits for this one.
    pub(crate) fn rival(self) -> Self {
        match self {
            Self::Read => Self::Write,
            Self::AtLeast(_) => Self::Mutex,
            same => same,
        }
    }
}

/// A client whose [`Lock`]s are checked for Exclusion and Fencing. Through `Deref`, they are not.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub(super) locks: Locks,
    pub(super) kind: Kind,
    pub(super) ledger: Ledger,
}

impl Deref for Client {
    type Target = Locks;

    fn deref(&self) -> &Locks {
        &self.locks
    }
}

impl Client {
    /// The lock of the case's kind.
    pub(crate) fn lock(&self, name: &str) -> Lock {
        self.lock_as(self.kind, name)
    }

    pub(crate) fn lock_as(&self, kind: Kind, name: &str) -> Lock {
        Lock { client: self.clone(), kind, name: name.into(), owner: None, at_most: None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Lock {
    client: Client,
    kind: Kind,
    name: String,
    owner: Option<Owner>,
    at_most: Option<Duration>,
}

/// A primitive of the lock's owner or client, with its time limit.
macro_rules! primitive {
    ($lock:ident . $make:ident ( $($argument:expr)? )) => {{
        let made = match &$lock.owner {
            Some(owner) => owner.$make(&$lock.name $(, $argument)?),
            None => $lock.client.$make(&$lock.name $(, $argument)?),
        };
        $lock.at_most.map(|limit| made.hold_at_most(limit)).unwrap_or(made)
    }};
}

impl Lock {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn owned_by(&self, owner: &Owner) -> Self {
        Self { owner: Some(owner.clone()), ..self.clone() }
    }

    pub(crate) fn hold_at_most(&self, limit: Duration) -> Self {
        Self { at_most: Some(limit), ..self.clone() }
    }

    pub(crate) async fn lock(&self) -> Result<Guard> {
        self.lock_unchecked().await.inspect(|guard| self.note(guard))
    }

    /// For a re-entry, which is no new grant, and for a holder that is meant to overlap.
    pub(crate) async fn lock_unchecked(&self) -> Result<Guard> {
        match self.kind {
            Kind::Mutex => primitive!(self.mutex()).lock().await,
            Kind::AtLeast(time) => primitive!(self.mutex()).hold_at_least(time).lock().await,
            Kind::Write => primitive!(self.rw_lock()).write().await,
            Kind::Read => primitive!(self.rw_lock()).read().await,
            Kind::Permit(permits) => primitive!(self.semaphore(permits)).acquire().await,
            Kind::Leader => {
                let owner = self.owner.clone().unwrap_or_else(|| self.client.owner());
                owner.election(&self.name).campaign(Kind::CANDIDATE).await
            }
        }
    }

    pub(crate) async fn try_lock(&self) -> Result<Option<Guard>> {
        let guard = match self.kind {
            Kind::Mutex => primitive!(self.mutex()).try_lock().await?,
            Kind::Write => primitive!(self.rw_lock()).try_write().await?,
            Kind::Read => primitive!(self.rw_lock()).try_read().await?,
            Kind::Permit(permits) => primitive!(self.semaphore(permits)).try_acquire().await?,
            Kind::Leader | Kind::AtLeast(_) => return self.try_lock_for(Duration::ZERO).await,
        };
        Ok(guard.inspect(|guard| self.note(guard)))
    }

    pub(crate) async fn try_lock_for(&self, patience: Duration) -> Result<Option<Guard>> {
        let guard = match self.kind {
            Kind::Mutex | Kind::Leader => primitive!(self.mutex()).try_lock_for(patience).await,
            Kind::AtLeast(time) => {
                primitive!(self.mutex()).hold_at_least(time).try_lock_for(patience).await
            }
            Kind::Write => primitive!(self.rw_lock()).try_write_for(patience).await,
            Kind::Read => primitive!(self.rw_lock()).try_read_for(patience).await,
            Kind::Permit(permits) => {
                primitive!(self.semaphore(permits)).try_acquire_for(patience).await
            }
        };
        Ok(guard?.inspect(|guard| self.note(guard)))
    }

    /// Starts to wait in the background.
    pub(crate) fn start(&self) -> Task<Result<Guard>> {
        let lock = self.clone();
        Task::spawn(async move { lock.lock().await })
    }

    /// Takes a lock that is free, or about to be.
    pub(crate) async fn take(&self) -> anyhow::Result<Guard> {
        soon(&format!("a lock on {:?}", self.name), self.lock()).await
    }

    /// Takes a lock that must be free now.
    pub(crate) async fn take_now(&self) -> anyhow::Result<Guard> {
        let guard = soon("a try", self.try_lock()).await?;
        guard.with_context(|| format!("{:?} is busy, though it should be free", self.name))
    }

    /// Tries until the lock is free. Unlike a wait, this depends on no wake-up.
    pub(crate) async fn take_within(&self, limit: Duration) -> anyhow::Result<Guard> {
        let what = format!("{:?} to be free", self.name);
        eventually(limit, &what, async || Ok(self.try_lock().await?)).await
    }

    /// Fails unless the lock is free, or about to be.
    pub(crate) async fn expect_freed(&self) -> anyhow::Result<()> {
        Ok(self.take_within(PATIENCE).await?.unlock().await?)
    }

    /// Fails unless the lock is busy now.
    pub(crate) async fn expect_busy(&self, because: &str) -> anyhow::Result<()> {
        let guard = soon("a try", self.try_lock()).await?;
        ensure!(guard.is_none(), "a try got {:?}, though {because}", self.name);
        Ok(())
    }

    fn note(&self, guard: &Guard) {
        self.client.ledger.note(self.kind.mode(), guard);
    }
}

/// Unlocks where a fault or a short lease may keep the release from being confirmed in time. Any
/// other error, a loss above all, is a failure.
pub(crate) async fn release(guard: Guard) -> anyhow::Result<()> {
    match within(PATIENCE, "an unlock", guard.unlock()).await? {
        Err(error) if error.kind() != ErrorKind::Unavailable => bail!("an unlock gave {error:?}"),
        _ => Ok(()),
    }
}
