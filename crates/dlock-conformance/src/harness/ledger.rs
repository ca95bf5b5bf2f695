//! The record of a case's grants, which checks Exclusion and Fencing at each new one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Error, anyhow};
use dlock_core::{Grant, Guard, Mode, backend::locked};
use tokio::sync::watch;

use super::Promise;

type Grants = HashMap<String, Vec<(Mode, Grant)>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    grants: Arc<Mutex<Grants>>,
    breach: watch::Sender<Option<(Promise, String)>>,
}

impl Ledger {
    /// Notes a new grant. A re-entry is none.
    pub(super) fn note(&self, mode: Mode, guard: &Guard) {
        let mut grants = locked(&self.grants);
        let earlier = grants.entry(guard.name().into()).or_default();
        // The new grant is read last: if it is valid still, it was valid beside the others, and is
        // no straggler that ended before it could be noted.
        if let Some(breach) = judge(earlier, mode, guard).filter(|_| guard.is_held()) {
            self.breach.send_modify(|first| _ = first.get_or_insert(breach));
        }
        earlier.push((mode, guard.grant()));
    }

    /// The first breach, if there was one.
    pub(super) fn breach(&self) -> Option<Error> {
        self.breach.borrow().clone().map(|(promise, how)| anyhow!(how).context(promise))
    }

    pub(super) async fn breached(&self) {
        let _ = self.breach.subscribe().wait_for(Option::is_some).await;
    }
}

fn judge(earlier: &[(Mode, Grant)], mode: Mode, guard: &Guard) -> Option<(Promise, String)> {
    let (name, token) = (guard.name(), guard.token());
    let granted = || format!("{name:?} was granted ({mode}, token {token})");
    let valid: Vec<_> = earlier.iter().filter(|(_, grant)| grant.is_held()).collect();
    if !admits(mode, valid.iter().map(|(mode, _)| *mode)) {
        return Some((Promise::Exclusion, format!("{} beside {valid:?}", granted())));
    }
    if i64::try_from(token.get()).is_err() {
        return Some((Promise::Fencing, format!("{}, which fits no i64", granted())));
    }
    let conflicting = earlier.iter().filter(|(other, _)| !admits(mode, [*other]));
    let highest =
        conflicting.map(|(_, grant)| grant.token()).max().filter(|last| *last >= token)?;
    Some((Promise::Fencing, format!("{} after token {highest}", granted())))
}

/// The kit's own statement of the admission rule, so that a mistake in core's cannot hide itself.
pub(crate) fn admits(mode: Mode, others: impl IntoIterator<Item = Mode>) -> bool {
    let room = match mode {
        Mode::Exclusive => 1,
        Mode::Shared => usize::MAX,
        Mode::Permit(permits) => permits.get() as usize,
    };
    others.into_iter().enumerate().all(|(index, other)| other == mode && index + 1 < room)
}
