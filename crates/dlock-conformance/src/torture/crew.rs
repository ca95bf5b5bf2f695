//! The worker processes of a run, each behind a proxy of its own, and their store.

use std::cell::RefCell;

use anyhow::{Context as _, Result};
use dlock_core::Feature;
use fastrand::Rng;
use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::history::Breach;
use super::progress::{STUCK, progress};
use super::store::Store;
use super::worker::{NAMES, Orders, WORKER};
use crate::harness::{Child, Context, SHORT, eventually};
use crate::proxy::Proxy;

pub(super) const CLIENTS: usize = 4;

pub(super) struct Crew<'a> {
    pub store: Store,
    pub proxies: Vec<Proxy>,
    cx: &'a Context,
    control: bool,
    prefix: String,
    rng: RefCell<Rng>,
    workers: RefCell<Vec<Child>>,
    _store_tasks: JoinSet<()>,
}

impl<'a> Crew<'a> {
    pub(super) async fn start(
        cx: &'a Context,
        proxies: impl Fn() -> Result<Proxy>,
        rng: Rng,
        control: bool,
    ) -> Result<Self> {
        let (store, tasks) = Store::start(!control).await?;
        let crew = Self {
            store,
            proxies: (0..CLIENTS).map(|_| proxies()).collect::<Result<_>>()?,
            cx,
            control,
            // Only the control shares its servers. Fixed names stay in the same slots of a cluster.
            prefix: if control { cx.name("control:") } else { String::new() },
            rng: RefCell::new(rng),
            workers: RefCell::default(),
            _store_tasks: tasks,
        };
        crew.workers.replace((0..CLIENTS).map(|client| crew.spawn(client)).collect::<Result<_>>()?);
        Ok(crew)
    }

    fn spawn(&self, client: usize) -> Result<Child> {
        let orders = Orders {
            url: self.cx.url_via(self.proxies[client].addresses(), SHORT),
            prefix: self.prefix.clone(),
            client,
            store: self.store.address,
            seed: self.rng.borrow_mut().u64(..),
            control: self.control,
        };
        self.cx.child(WORKER, &orders)
    }

    /// Fails if the worker has ended by itself.
    pub(super) fn with_worker(
        &self,
        client: usize,
        act: impl FnOnce(&Child) -> Result<()>,
    ) -> Result<()> {
        let worker = &mut self.workers.borrow_mut()[client];
        worker.line().now_or_never().transpose().with_context(|| format!("client {client}"))?;
        act(worker)
    }

    /// Kills a worker, and starts another in its place.
    pub(super) async fn replace(&self, client: usize) -> Result<()> {
        self.with_worker(client, |_| Ok(()))?;
        let mut old =
            std::mem::replace(&mut self.workers.borrow_mut()[client], self.spawn(client)?);
        old.kill().await
    }

    fn names(&self) -> [String; NAMES.len()] {
        NAMES.map(|(name, _)| format!("{}{name}", self.prefix))
    }

    /// Every worker must get every lock.
    pub(super) async fn check_progress(&self) -> Result<()> {
        let names = self.names();
        let pairs = (0..CLIENTS).flat_map(|client| names.iter().map(move |name| (client, &**name)));
        let granted =
            |client, name: &str, since| self.store.state().history.granted(client, name, since);
        let stuck = progress(pairs.collect(), granted).await;
        self.store.state().history.findings.extend(stuck);
        (0..CLIENTS).try_for_each(|client| self.with_worker(client, |_| Ok(())))
    }

    /// Once the workers want nothing, and while they live, every lock must be free and without claims.
    pub(super) async fn check_rest(&self) -> Result<()> {
        self.store.state().stop = true;
        let find = |breach, name, error: anyhow::Error| {
            self.store.state().history.find(breach, name, format!("{error:#}"));
        };
        let stopped = async || Ok((self.store.state().connections == 0).then_some(()));
        if let Err(error) = eventually(STUCK, "the workers' last calls to end", stopped).await {
            find(Breach::Blocked, None, error);
        }
        let (fresh, names) = (self.cx.client(SHORT).await?, self.names());
        for name in &names {
            let free = async || Ok(fresh.mutex(name).try_lock().await.ok().flatten().map(drop));
            let empty = async || Ok(fresh.status(name).await.ok().filter(Vec::is_empty).map(drop));
            if let Err(error) =
                eventually(STUCK, &format!("a fresh client to get {name}"), free).await
            {
                find(Breach::Blocked, Some(name), error);
            } else if self.cx.has(Feature::Inspection)
                && let Err(error) =
                    eventually(STUCK, &format!("the claims on {name} to go"), empty).await
            {
                let left = format!("the server has {:?}", fresh.status(name).await);
                find(Breach::Residue, Some(name), error.context(left));
            }
        }
        Ok(())
    }
}
