//! Who wants a claim: the count of its callers and guards, and re-entry.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use super::life::{Life, Terms};
use super::notifier::Message;
use super::view::Stage;
use super::{Client, Contender, View, no_answer};
use crate::backend::Claim;
use crate::{Error, LossReason, Mode, Result, locked};

/// An owner's claims, by name.
type Holds = Mutex<HashMap<Arc<str>, Weak<Hold>>>;

/// A client, and the owner on whose behalf it is used, if any.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub client: Arc<Client>,
    owner: Option<Arc<Holds>>,
}

impl Scope {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { client, owner: None }
    }

    pub(crate) fn with_new_owner(&self) -> Self {
        Self { client: self.client.clone(), owner: Some(Arc::default()) }
    }

    pub(crate) fn contender(&self, name: &str) -> Contender {
        Contender { scope: self.clone(), name: name.into(), terms: Terms::default(), holder: None }
    }
}

/// Keeps a claim wanted. Each caller and guard has a reference, and the last one releases it.
#[derive(Debug)]
pub(crate) struct Hold {
    pub claim: Arc<Claim>,
    pub view: Arc<View>,
    scope: Scope,
}

impl Hold {
    /// Joins the owner's claim on the name, or else makes one.
    pub(super) fn obtain(contender: &Contender, mode: Mode, waits: bool) -> Result<Arc<Self>> {
        let Some(owner) = &contender.scope.owner else {
            return Ok(Self::start(contender, mode, waits));
        };
        // Declared first so that it is dropped last: dropping a hold locks the map.
        let known;
        let mut holds = locked(owner);
        known = holds.get(&contender.name).and_then(Weak::upgrade);
        match &known {
            Some(hold) if hold.is_current() => hold.covers(mode).map(|()| hold.clone()),
            _ => {
                let hold = Self::start(contender, mode, waits);
                holds.insert(contender.name.clone(), Arc::downgrade(&hold));
                Ok(hold)
            }
        }
    }

    fn start(contender: &Contender, mode: Mode, waits: bool) -> Arc<Self> {
        let Contender { scope, name, terms, holder } = contender;
        let claim = Arc::new(Claim {
            id: scope.client.next_id(),
            name: name.clone(),
            mode,
            waits,
            holder: holder.as_ref().unwrap_or(&scope.client.holder).clone(),
            made: SystemTime::now(),
        });
        let view = Arc::new(View::new());
        let life = Life::new(claim.clone(), view.clone(), *terms, scope.client.rules);
        scope.client.notifier.send(Message::Start(Box::new(life)));
        Arc::new(Self { claim, view, scope: scope.clone() })
    }

    /// Whether it still stands for its owner. A lost lock does, while it has guards.
    fn is_current(&self) -> bool {
        self.view.with(|seen| {
            seen.taken || seen.is_unsettled() || matches!(seen.stage, Stage::Held { .. })
        })
    }

    fn covers(&self, mode: Mode) -> Result<()> {
        let Claim { name, mode: own, .. } = &*self.claim;
        if *own == mode || (*own, mode) == (Mode::Exclusive, Mode::Shared) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "this owner has claimed {name:?} as {own}, so a claim as {mode} would wait for itself"
        )))
    }

    /// Drops a reference now. If it was the last, the future waits for the server to confirm.
    pub(crate) fn release(this: Arc<Self>) -> impl Future<Output = Result<()>> {
        let last = Arc::into_inner(this).map(|hold| (hold.view.clone(), hold.scope.client.rules));
        async move {
            let Some((view, rules)) = last else { return Ok(()) };
            let withdrawn = view.until(|seen| seen.withdrawn.is_some());
            let _ = tokio::time::timeout(rules.answer(), withdrawn).await;
            view.with(|seen| seen.withdrawn.clone().or_else(|| seen.trouble.clone().map(Err)))
                .unwrap_or_else(|| Err(no_answer(rules.answer())))
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Views of the grant must read as lost before the server can grant the lock again.
        self.view.publish(|seen| seen.lose(LossReason::Released));
        self.scope.client.notifier.send(Message::Release(self.claim.id));
        if let Some(owner) = &self.scope.owner {
            let mut holds = locked(owner);
            if holds.get(&self.claim.name).is_some_and(|hold| hold.strong_count() == 0) {
                holds.remove(&self.claim.name);
            }
        }
    }
}
