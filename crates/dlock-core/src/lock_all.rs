//! Several locks at once.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::{join_all, select_all};

use crate::backend::Moment;
use crate::engine::Scope;
use crate::{Error, ErrorKind, FencingToken, Guard, LossReason, Mode, Result, limits};

/// Several held locks, which count as lost as soon as one is. Dropping it releases them all.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let accounts = locks.lock_all(["account:9", "account:4"]).await?;
/// assert!(accounts.token("account:4").is_some());
/// accounts.unlock().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the locks are released when their guard is dropped"]
pub struct MultiGuard(Vec<Guard>);

impl MultiGuard {
    /// The guard of each name, in sorted order.
    pub fn guards(&self) -> &[Guard] {
        &self.0
    }

    /// The token for a name, if it is one of these.
    pub fn token(&self, name: &str) -> Option<FencingToken> {
        let index = self.0.binary_search_by(|guard| guard.name().cmp(name)).ok()?;
        Some(self.0[index].token())
    }

    /// Whether all are held at this instant.
    pub fn is_held(&self) -> bool {
        self.0.iter().all(Guard::is_held)
    }

    /// How long all are safe without another renewal.
    pub fn valid_for(&self) -> Duration {
        self.0.iter().map(Guard::valid_for).min().unwrap_or_default()
    }

    /// Resolves once any of them is lost.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop and to call again.
    pub async fn lost(&self) -> LossReason {
        select_all(self.0.iter().map(|guard| Box::pin(guard.lost()))).await.0
    }

    /// Releases them all, as [`Guard::unlock`] does.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the releases go on in the background.
    pub async fn unlock(self) -> Result<()> {
        let results = join_all(self.0.into_iter().map(Guard::unlock)).await;
        let errors = results.into_iter().filter_map(Result::err);
        // A loss matters more than an unconfirmed release.
        errors.max_by_key(|error| error.kind() == ErrorKind::Lost).map_or(Ok(()), Err)
    }
}

pub(crate) fn sorted(names: impl IntoIterator<Item: AsRef<str>>) -> Result<BTreeSet<String>> {
    let names: BTreeSet<String> = names.into_iter().map(|name| name.as_ref().into()).collect();
    if names.is_empty() {
        return Err(Error::invalid("lock_all needs at least one name"));
    }
    names.iter().try_for_each(|name| limits::check_name(name))?;
    Ok(names)
}

pub(crate) async fn wait(scope: &Scope, names: BTreeSet<String>) -> Result<MultiGuard> {
    loop {
        if let Some(all) = attempt(scope, &names, Duration::MAX).await? {
            return Ok(all);
        }
    }
}

pub(crate) async fn attempt(
    scope: &Scope,
    names: &BTreeSet<String>,
    patience: Duration,
) -> Result<Option<MultiGuard>> {
    let deadline = Moment::now() + patience;
    loop {
        let mut taken = MultiGuard(Vec::with_capacity(names.len()));
        for name in names {
            let patience = deadline - Moment::now();
            match scope.contender(name).attempt(Mode::Exclusive, patience).await? {
                Some(guard) => taken.0.push(guard),
                None => {
                    // The answer is "busy" whatever became of the parts.
                    let _ = taken.unlock().await;
                    return Ok(None);
                }
            }
        }
        match taken.0.iter().find(|guard| !guard.is_held()) {
            None => return Ok(Some(taken)),
            Some(part) if Moment::now() >= deadline => return Err(part.lost().await.into()),
            // One was lost during the wait for another. Only starting over keeps the order.
            Some(_) => {}
        }
    }
}
