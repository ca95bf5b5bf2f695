//! The backend: a batch of requests as one commit, and its outcome as replies.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, time::Duration};

use dlock_core::backend::{
    Backend, Claim, ClaimId, Notifier, Op, Page, Reply, Request, Settings, Status, async_trait,
    locked,
};
use dlock_core::{Entry, Feature, Profile, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::connection::Server;
use crate::error::half_done;
use crate::format::{BATCH, Change, Key, Leaver};
use crate::store::{Look, Outcome, Store};
use crate::wake::{Bells, Waiters};
use crate::{Options, inspect, schema, sweep, wake};

/// One client's connections to MySQL or MariaDB.
pub struct MySqlBackend {
    store: Arc<Store>,
    description: String,
    prefix: String,
    /// The claims whose gates are known not to name them, so that deleting the gate cannot work.
    in_company: Mutex<HashSet<ClaimId>>,
    /// Whether the last claim to enter was alone.
    hopeful: AtomicBool,
    /// Bounds the connections that inspection takes. Core bounds the rest.
    inspections: Semaphore,
    tasks: Mutex<JoinSet<()>>,
}

impl fmt::Debug for MySqlBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlBackend").field("server", &self.description).finish_non_exhaustive()
    }
}

impl MySqlBackend {
    pub(crate) async fn connect(
        options: Options,
        settings: &Settings,
        notifier: Notifier,
    ) -> Result<Self> {
        let server = Server::new(options.hosts, settings.ttl);
        let description = schema::prepare(&server, options.allow_lost_writes).await?;
        let (waiters, bells) = (Waiters::new(notifier), Bells::default());
        let store = Arc::new(Store { server, ttl: settings.ttl, waiters, bells });
        let mut tasks = JoinSet::new();
        tasks.spawn(wake::listen(store.clone()));
        tasks.spawn(wake::keep_ringing(store.clone()));
        tasks.spawn(sweep::sweep(store.clone()));
        Ok(Self {
            store,
            description,
            prefix: settings.prefix.clone().unwrap_or_default(),
            in_company: Mutex::default(),
            hopeful: AtomicBool::new(true),
            inspections: Semaphore::new(2),
            tasks: Mutex::new(tasks),
        })
    }

    fn key(&self, name: &str) -> Key {
        [self.prefix.as_bytes(), name.as_bytes()].concat()
    }

    fn leaver(&self, claim: &Claim) -> Leaver {
        Leaver { key: self.key(&claim.name), id: claim.id, mode: claim.mode }
    }

    /// The batch's writes. This is also where the client forgets the claims that it withdraws.
    fn change<'a>(&self, batch: &'a [Request]) -> Change<'a> {
        let mut change = Change::default();
        for Request { op, claim, .. } in batch {
            match op {
                Op::Enter => change.entering.push((self.key(&claim.name), claim)),
                Op::Check => {}
                Op::Renew => change.renewing.push(claim.id),
                Op::Withdraw => {
                    let leaver = self.leaver(claim);
                    self.store.waiters.remove(&leaver.key, claim.id);
                    let in_company = locked(&self.in_company).remove(&claim.id);
                    if in_company { &mut change.leaving } else { &mut change.alone }.push(leaver);
                }
            }
        }
        change
    }

    /// The reads that answer the batch.
    fn look(&self, batch: &[Request]) -> Look {
        let leave_expired = batch.iter().all(|request| request.op == Op::Renew);
        let mut look =
            Look { leave_expired, hopeful: self.hopeful.load(Relaxed), ..Look::default() };
        for Request { op, claim, token, .. } in batch {
            if matches!(op, Op::Check | Op::Renew) {
                look.claims.push(claim.id);
            }
            if *op == Op::Enter || *op != Op::Withdraw && token.is_none() {
                look.queues.want(self.key(&claim.name), claim.mode);
            }
        }
        look
    }

    /// Applies the batch, and returns the outcome and how many claims it withdrew.
    async fn apply(&self, batch: &[Request]) -> Result<(Outcome, usize)> {
        let change = self.change(batch);
        let first = self.store.apply(&change, self.look(batch)).await?;
        let withdrawn = first.deleted.iter().sum();
        if first.deleted[0] == change.alone.len() {
            return Ok((first, withdrawn));
        }
        // Others have joined a claim that was alone, so its gate stays.
        let change = Change { leaving: change.alone, ..Change::default() };
        let second = self.store.apply(&change, self.look(batch)).await.map_err(half_done)?;
        let withdrawn = withdrawn + second.deleted[1];
        Ok((second, withdrawn))
    }

    /// How a claim that was not withdrawn stands.
    fn status(&self, request: &Request, outcome: &Outcome, mark: u64) -> Result<Status> {
        let Request { op, claim, token, .. } = request;
        if *op != Op::Enter {
            match (outcome.claims.get(&claim.id).filter(|row| row.live && !row.barred), token) {
                (Some(row), Some(token)) if row.token == *token => return Ok(row.as_holder()),
                (Some(row), None) if row.revoked => return Ok(Status::Revoked),
                (Some(_), None) => {}
                _ => return Ok(Status::Absent),
            }
        }
        let key = self.key(&claim.name);
        let front = &outcome.fronts[&key];
        let status = front.status(claim)?;
        if *op != Op::Enter {
            if status == Status::Waiting && front.expired().next().is_some() {
                // The renewal round left an expired claim in the way, for a `Check` to delete.
                self.store.waiters.notifier.wake(claim.id);
            }
            return Ok(if status == Status::Busy { Status::Absent } else { status });
        }
        let alone = front.rows.first().is_some_and(|row| row.alone);
        self.hopeful.store(alone, Relaxed);
        match status {
            Status::Waiting if !claim.waits => return Ok(Status::Busy),
            Status::Busy => return Ok(status),
            Status::Waiting => self.store.waiters.add(&key, claim.id, mark),
            _ => {}
        }
        if !alone {
            locked(&self.in_company).insert(claim.id);
        }
        Ok(status)
    }
}

#[async_trait]
impl Backend for MySqlBackend {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(&self.description, self.store.ttl).with(Feature::ALL);
        (profile.batch, profile.orders_entries) = (BATCH, true);
        profile
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let mark = self.store.waiters.mark();
        let (outcome, withdrawn) = self.apply(batch).await?;
        let (mut replies, mut refused) = (Vec::new(), Vec::new());
        for request in batch {
            let status = match request.op {
                Op::Withdraw if withdrawn == 0 => Ok(Status::Absent),
                Op::Withdraw => Ok(Status::Withdrawn),
                _ => self.status(request, &outcome, mark),
            };
            if request.op == Op::Enter && matches!(status, Ok(Status::Busy) | Err(_)) {
                refused.push(self.leaver(&request.claim));
            }
            replies.push(status.map(Reply::from));
        }
        // They were stored before anyone could know, and the reply says that they are not.
        if !refused.is_empty() {
            let change = Change { leaving: refused, ..Change::default() };
            self.store.apply(&change, Look::default()).await.map_err(half_done)?;
        }
        Ok(replies)
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        let _turn = self.inspections.acquire().await;
        inspect::entries(&self.store, &self.key(name)).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let _turn = self.inspections.acquire().await;
        inspect::page(&self.store, &self.key(prefix), self.prefix.len(), cursor).await
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        let _turn = self.inspections.acquire().await;
        inspect::revoke(&self.store, self.key(name), entry, force).await
    }

    async fn close(&self) {
        let mut tasks = std::mem::take(&mut *locked(&self.tasks));
        tasks.shutdown().await;
        let Store { server, bells, .. } = &*self.store;
        // A live waiter that missed the last ring is asleep again within a few tries.
        let retries = async { while bells.retry(server).await {} };
        let _ = timeout(Duration::from_millis(50).min(server.timeout / 2), retries).await;
        server.trim(Duration::ZERO).await;
    }
}
