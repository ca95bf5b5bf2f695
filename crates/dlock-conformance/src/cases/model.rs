//! Random steps over several clients and names, checked against queues kept in memory.

use anyhow::{Context as _, Result, anyhow, ensure};
use dlock_core::{Feature, Guard};
use futures_util::future::try_join_all;
use proptest::collection::vec;
use proptest::prelude::{Strategy, prop_oneof};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::harness::{Case, Client, Context, Kind, LONG, Load, Lock, PATIENCE, Task};
use crate::harness::{admits, case, eventually, soon};

const CLIENTS: usize = 3;
const NAMES: usize = 2;

/// Holds for every kind of lock.
pub(super) fn agreement() -> Case {
    case!(Admission, random_steps_agree_with_the_model).load(Load::Brisk)
}

/// The same sequences on every run.
pub(super) fn sequences<S: Strategy>(step: S) -> Result<Vec<Vec<S::Value>>> {
    let tree = vec(vec(step, 20..30), 4).new_tree(&mut TestRunner::deterministic());
    Ok(tree.map_err(|reason| anyhow!("{reason}"))?.current())
}

/// The number in a step picks among the claims that it could apply to, or among the clients.
#[derive(Clone, Copy, Debug)]
enum Step {
    Lock(usize),
    Try(usize),
    Reenter(usize),
    Cancel(usize),
    Drop(usize),
    Unlock(usize),
}

async fn random_steps_agree_with_the_model(cx: &Context) -> Result<()> {
    let pick = || 0..CLIENTS * 4;
    let step = prop_oneof![
        4 => pick().prop_map(Step::Lock),
        3 => pick().prop_map(Step::Try),
        1 => pick().prop_map(Step::Reenter),
        1 => pick().prop_map(Step::Cancel),
        2 => pick().prop_map(Step::Drop),
        3 => pick().prop_map(Step::Unlock),
    ];
    let clients = try_join_all((0..CLIENTS).map(|_| cx.client(LONG))).await?;
    for (run, steps) in sequences((0..NAMES, step))?.iter().enumerate() {
        let queue = |name| Queue {
            cx,
            name: cx.name(&format!("{run}:{name}")),
            claims: Vec::new(),
            lagging: false,
        };
        let mut queues: Vec<_> = (0..NAMES).map(queue).collect();
        for (done, &(name, step)) in steps.iter().enumerate() {
            let applied = queues[name].apply(step, &clients).await;
            applied.with_context(|| format!("after (name, step) {:?}", &steps[..=done]))?;
        }
    }
    Ok(())
}

struct Claim {
    kind: Kind,
    lock: Lock,
    guards: Vec<Guard>,
    wait: Option<Task<dlock_core::Result<Guard>>>,
}

/// One name's claims as they should be: holders first, then waiters.
struct Queue<'a> {
    cx: &'a Context,
    name: String,
    claims: Vec<Claim>,
    /// Whether the server may still have a claim that is being withdrawn in the background.
    lagging: bool,
}

impl Queue<'_> {
    async fn apply(&mut self, step: Step, clients: &[Client]) -> Result<()> {
        let holders = self.claims.partition_point(|claim| claim.wait.is_none());
        let waiters = self.claims.len() - holders;
        match step {
            // Without Order, nothing says who would be next.
            Step::Lock(_) | Step::Try(_) if waiters > 0 && !self.cx.has(Feature::Order) => {}
            Step::Lock(pick) | Step::Try(pick) => {
                self.enter(&clients[pick % CLIENTS], pick, matches!(step, Step::Lock(_))).await?;
            }
            Step::Reenter(pick) if holders > 0 => {
                let claim = &mut self.claims[pick % holders];
                let guard = soon("a re-entry", claim.lock.lock_unchecked()).await?;
                ensure!(guard.token() == claim.guards[0].token(), "a re-entry has a new token");
                claim.guards.push(guard);
            }
            Step::Cancel(pick) if waiters > 0 => {
                let claim = self.claims.remove(holders + pick % waiters);
                claim.wait.context("a waiter has no wait")?.cancel().await;
                self.lagging = true;
            }
            Step::Drop(pick) | Step::Unlock(pick) if holders > 0 => {
                let claim = &mut self.claims[pick % holders];
                let guard = claim.guards.remove(pick % claim.guards.len());
                self.lagging |= matches!(claim.kind, Kind::AtLeast(_));
                match step {
                    Step::Unlock(_) => soon("an unlock", guard.unlock()).await?,
                    _ => self.lagging = true,
                }
                self.claims.retain(|claim| claim.wait.is_some() || !claim.guards.is_empty());
            }
            _ => {}
        }
        self.settle().await
    }

    async fn enter(&mut self, client: &Client, pick: usize, waits: bool) -> Result<()> {
        // Readers meet writers, in both of their spellings.
        let kind = match self.cx.kind() {
            Kind::Read => [Kind::Read, Kind::Write, Kind::Read, Kind::Mutex][pick % 4],
            kind => kind,
        };
        let lock = client.lock_as(kind, &self.name).owned_by(&client.owner());
        let admitted = admits(kind.mode(), self.claims.iter().map(|claim| claim.kind.mode()));
        let (guards, wait) = match (admitted, waits) {
            (true, true) => (vec![lock.take().await?], None),
            (true, false) if self.lagging => (vec![lock.take_within(PATIENCE).await?], None),
            (true, false) => (vec![lock.take_now().await?], None),
            (false, true) if !self.cx.has(Feature::Order) => (vec![], Some(lock.start())),
            (false, true) => (vec![], Some(self.cx.enqueue(&lock, self.claims.len()).await?)),
            (false, false) => return lock.expect_busy("the model has it busy").await,
        };
        self.claims.push(Claim { kind, lock, guards, wait });
        Ok(())
    }

    /// Waits for the grants that the model makes, and checks that there are no others.
    async fn settle(&mut self) -> Result<()> {
        let modes: Vec<_> = self.claims.iter().map(|claim| claim.kind.mode()).collect();
        for (place, claim) in self.claims.iter_mut().enumerate() {
            if admits(modes[place], modes[..place].iter().copied())
                && let Some(wait) = claim.wait.take()
            {
                claim.guards.push(soon(&format!("the grant to claim {place}"), wait).await?);
            }
            ensure!(claim.guards.iter().all(Guard::is_held), "claim {place} was lost");
            ensure!(!claim.wait.as_ref().is_some_and(Task::is_finished), "claim {place} got in");
        }
        if self.cx.has(Feature::Order) && self.cx.has(Feature::Inspection) {
            self.cx.queued(&self.name, self.claims.len()).await?;
            self.lagging = false;
        }
        if self.cx.kind() == Kind::Leader && self.cx.has(Feature::Inspection) {
            let election = self.cx.observer().await?.election(&self.name);
            let expected = self.claims.first().map(|claim| claim.guards[0].token());
            eventually(PATIENCE, "observers to see the model's leader", async || {
                Ok((election.leader().await?.map(|leader| leader.token) == expected).then_some(()))
            })
            .await?;
        }
        Ok(())
    }
}
