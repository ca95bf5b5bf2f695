//! What a case works with, and the checks that follow every case.

use std::cell::{OnceCell, RefCell};
use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, Guard, Locks, Mode};
use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::sleep;

use super::ledger::Ledger;
use super::target::{Shared, Site};
use super::{Child, Client, Kind, LONG, Lock, PATIENCE, Promise, Role, SHORT, SLACK, Target, Task};
use super::{eventually, release, skip, with, within};
use crate::proxy::Proxy;
use crate::server::{Servers, Setup};

/// One run of one case. A method that the target cannot serve gives the error that skips the case.
///
/// It keeps every client and proxy alive for the checks that follow the case.
pub(crate) struct Context {
    site: Arc<Site>,
    kind: Kind,
    prefix: String,
    pub(super) ledger: Ledger,
    names: RefCell<Vec<String>>,
    clients: RefCell<Vec<Locks>>,
    observer: RefCell<Option<Client>>,
    proxies: RefCell<Vec<Proxy>>,
    pub(super) own_servers: OnceCell<Servers>,
}

impl Context {
    pub(super) fn new(site: Arc<Site>, kind: Kind) -> Self {
        Self {
            site,
            kind,
            prefix: format!("{:012x}:", fastrand::u64(..1 << 48)),
            ledger: Ledger::default(),
            names: RefCell::default(),
            clients: RefCell::default(),
            observer: RefCell::default(),
            proxies: RefCell::default(),
            own_servers: OnceCell::new(),
        }
    }

    /// The kind of [`Client::lock`].
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// A name that no other case uses. After the case, a fresh client must get it.
    pub(crate) fn name(&self, name: &str) -> String {
        let name = format!("{}{name}", self.prefix);
        self.names.borrow_mut().push(name.clone());
        name
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.need(feature).is_ok()
    }

    /// Skips the case if the backend lacks the feature.
    pub(crate) fn need(&self, feature: Feature) -> Result<()> {
        let lack = self.shared().profile.lacks(feature);
        lack.map_or(Ok(()), |reason| Err(skip(format!("no {feature:?}: {reason}"))))
    }

    /// The set-up, if the kit starts the servers.
    pub(crate) fn setup(&self) -> Result<&Setup> {
        match &self.site.target {
            Target::Setup(setup) => Ok(setup),
            _ => Err(skip("there is no server that the kit may stop")),
        }
    }

    /// Starts servers for this case alone, and waits until they grant locks. Call it first, in a
    /// case that is `Heavy` or `Alone`: from then on all URLs, proxies and clients lead there.
    ///
    /// A store that forgets has a restart grace of [`SHORT`], so no lease may be longer. The case
    /// must leave enough of the servers running to grant locks.
    pub(crate) async fn start_servers(&self) -> Result<&Servers> {
        let servers = self.setup()?.start().await?;
        let servers = self.own_servers.get_or_init(|| servers);
        let first = self.observer().await?.lock_as(Kind::Mutex, &self.name("first"));
        first.take().await?.unlock().await?;
        Ok(servers)
    }

    /// The URL for a client with this lease.
    pub(crate) fn url(&self, ttl: Duration) -> String {
        with(&self.url_without_ttl(None), &format!("ttl={}ms", ttl.as_millis()))
    }

    /// [`url`](Self::url) through a stand-in for each member.
    pub(crate) fn url_via(&self, stand_ins: &[SocketAddr], ttl: Duration) -> String {
        with(&self.url_without_ttl(Some(stand_ins)), &format!("ttl={}ms", ttl.as_millis()))
    }

    pub(crate) fn url_without_ttl(&self, stand_ins: Option<&[SocketAddr]>) -> String {
        let url = self.site.url(self.servers(), stand_ins);
        let grace = self.own_servers.get().map_or(0, |_| SHORT.as_secs());
        if self.site.forgets() { with(&url, &format!("restart_grace={grace}s")) } else { url }
    }

    /// Connects without keeping the client, and on whichever runtime polls it.
    pub(crate) fn dial(
        &self,
        url: &str,
    ) -> impl Future<Output = dlock_core::Result<Client>> + Send + use<> {
        let (connect, url) = (self.site.connect.clone(), url.to_owned());
        let (kind, ledger) = (self.kind, self.ledger.clone());
        async move { Ok(Client { locks: connect(url).await?, kind, ledger }) }
    }

    pub(crate) async fn connect(&self, url: &str) -> Result<Client> {
        let client = self.dial(url).await.context("cannot connect")?;
        self.clients.borrow_mut().push(client.locks.clone());
        Ok(client)
    }

    /// A new client. The lease that it really has is its `ttl()`.
    pub(crate) async fn client(&self, ttl: Duration) -> Result<Client> {
        self.connect(&self.url(ttl)).await
    }

    /// A proxy for all members. It is healed after the case.
    pub(crate) fn proxy(&self) -> Result<Proxy> {
        let proxy = Proxy::start(&self.site.addresses(self.servers())?)?;
        self.proxies.borrow_mut().push(proxy.clone());
        Ok(proxy)
    }

    /// A new client behind a proxy of its own. It has taken a lock, so its connections are open.
    pub(crate) async fn proxied(&self, ttl: Duration) -> Result<(Client, Proxy)> {
        let proxy = self.proxy()?;
        let client = self.connect(&self.url_via(proxy.addresses(), ttl)).await?;
        self.warm_up(&client).await?;
        Ok((client, proxy))
    }

    /// Takes and releases a lock that is of no other interest.
    pub(crate) async fn warm_up(&self, client: &Client) -> Result<()> {
        let name = format!("{}warm-up:{:x}", self.prefix, fastrand::u32(..));
        release(client.lock_as(Kind::Mutex, &name).take().await?).await
    }

    /// Starts another process.
    pub(crate) fn child(&self, role: Role, arguments: &impl Serialize) -> Result<Child> {
        self.site.addresses(self.servers())?;
        Child::spawn(role, arguments)
    }

    /// The case's one client that meets no fault, with a long lease if the servers allow it.
    pub(crate) async fn observer(&self) -> Result<Client> {
        if let Some(client) = &*self.observer.borrow() {
            return Ok(client.clone());
        }
        let client = self.fresh_client().await?;
        self.observer.replace(Some(client.clone()));
        Ok(client)
    }

    /// Waits until the name has exactly this many claims, holders included.
    pub(crate) async fn queued(&self, name: &str, claims: usize) -> Result<()> {
        if !(self.has(Feature::Order) && self.has(Feature::Inspection)) {
            // There is no queue to look at, so only time can tell.
            sleep(SLACK / 4).await;
            return Ok(());
        }
        let observer = self.observer().await?;
        eventually(PATIENCE, &format!("{name:?} to have {claims} claims"), async || {
            Ok((observer.status(name).await?.len() == claims).then_some(()))
        })
        .await
    }

    /// Starts to wait for a lock, and returns once that claim is in the queue behind `ahead` others.
    pub(crate) async fn enqueue(
        &self,
        lock: &Lock,
        ahead: usize,
    ) -> Result<Task<dlock_core::Result<Guard>>> {
        let mut waiter = lock.start();
        tokio::select! {
            biased;
            end = &mut waiter => anyhow::bail!("a wait behind {ahead} claims ended at once: {end:?}"),
            queued = self.queued(lock.name(), ahead + 1) => queued.map(|()| waiter),
        }
    }

    /// What must hold after every case, while its clients are still alive.
    pub(super) async fn check_aftermath(&self) -> Result<()> {
        self.proxies.borrow().iter().for_each(Proxy::heal);
        let mut names = self.names.take();
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let fresh = self.fresh_client().await.context(Promise::Recovery)?;
            let entered = try_join_all(names.iter().map(|name| enter(&fresh, name))).await;
            entered.context("after the case").context(Promise::NoOrphans)?;
            self.check_listing(&fresh).await.context(Promise::NoResidue)?;
        }
        self.check_tasks().await.context(Promise::NoResidue)
    }

    async fn check_listing(&self, client: &Client) -> Result<()> {
        if !self.has(Feature::Inspection) {
            return Ok(());
        }
        let mut left = None;
        let emptied = eventually(PATIENCE, "the case's claims to go", async || {
            left = client.list(&self.prefix).try_next().await?;
            Ok(left.is_none().then_some(()))
        });
        emptied.await.with_context(|| format!("the server still has {left:?}"))
    }

    async fn check_tasks(&self) -> Result<()> {
        self.observer.take();
        let clients = self.clients.take();
        // A release that a fault kept from being confirmed is an error here, and no residue.
        within(PATIENCE, "close()", join_all(clients.iter().map(Locks::close))).await?;
        drop(clients);
        // The launcher's tasks share the runtime of a case that has servers.
        if self.own_servers.get().is_none() {
            let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
            let ended = async || Ok((tasks() == 0).then_some(()));
            let ended = eventually(PATIENCE, "tasks to end", ended).await;
            ensure!(ended.is_ok(), "{} tasks outlive the closed and dropped clients", tasks());
        }
        Ok(())
    }

    async fn fresh_client(&self) -> Result<Client> {
        let bounded = self.own_servers.get().is_some() && self.site.forgets();
        self.client(if bounded { SHORT } else { LONG }).await
    }

    fn shared(&self) -> &Shared {
        self.site.shared().expect("the runner has started the site")
    }

    fn servers(&self) -> Option<&Servers> {
        self.own_servers.get().or(self.shared().servers.as_ref())
    }

    /// Has a grant checked that did not come from a [`Lock`].
    pub(crate) fn note(&self, guard: &Guard) {
        self.ledger.note(Mode::Exclusive, guard);
    }
}

/// Takes and releases a name, on servers that may still be recovering from a case's faults.
async fn enter(client: &Client, name: &str) -> Result<()> {
    let lock = client.lock_as(Kind::Mutex, name);
    let mut last = None;
    let what = format!("a fresh client to get {name:?}");
    let taken = eventually(PATIENCE, &what, async || {
        match lock.try_lock().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => last = Some(error),
            answer => return Ok(answer?),
        }
        Ok(None)
    });
    let guard = taken.await.map_err(|error| match &last {
        Some(last) => error.context(format!("the last error was: {last}")),
        None => error,
    })?;
    Ok(guard.unlock().await?)
}
