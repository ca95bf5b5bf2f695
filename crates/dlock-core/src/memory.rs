//! Locks inside one process, for tests. They keep every promise, and work under tokio's paused time.
//!
//! All clients of `memory://` share one store, as do all clients of `memory://NAME`. Tests that run
//! side by side should each have a name, or a [`Memory::new`], of their own.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::backend::{
    Backend, Claim, Connector, Moment, Notifier, Op, Page, Reply, Request, Settings, Status, Url,
    async_trait,
};
use crate::{Builder, Entry, Feature, Listing, Locks, Profile, Result, locked};

/// Connects to `memory://` or `memory://NAME`.
///
/// # Cancel safety
///
/// Safe to drop.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Memory>::from_url(url)?.connect().await
}

/// The queues, by prefixed name.
type Store = Mutex<BTreeMap<String, Queue>>;

/// A store of locks. Clients that are built from its clones share it.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Store>);

impl Memory {
    /// A store that no URL reaches.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Connector for Memory {
    type Backend = MemoryBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        static NAMED: Mutex<BTreeMap<String, Weak<Store>>> = Mutex::new(BTreeMap::new());
        url.expect_scheme(&["memory"])?;
        let name = format!("{:?}/{}", url.hosts(0).ok(), url.path());
        let mut named = locked(&NAMED);
        named.retain(|_, store| store.strong_count() > 0);
        let store = named.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        named.insert(name, Arc::downgrade(&store));
        Ok(Self(store))
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<MemoryBackend> {
        let prefix = settings.prefix.clone().unwrap_or_default();
        Ok(MemoryBackend { store: self.0, prefix, ttl: settings.ttl, notifier })
    }
}

/// One client's connection to a [`Memory`].
#[derive(Debug)]
pub struct MemoryBackend {
    store: Arc<Store>,
    prefix: String,
    ttl: Duration,
    notifier: Notifier,
}

impl MemoryBackend {
    fn with_queue<T>(&self, name: &str, change: impl FnOnce(&mut Queue) -> T) -> T {
        let key = format!("{}{name}", self.prefix);
        let mut store = locked(&self.store);
        let queue = store.entry(key.clone()).or_default();
        queue.settle();
        let result = change(queue);
        if queue.0.is_empty() {
            store.remove(&key);
        }
        result
    }

    fn apply(&self, queue: &mut Queue, Request { op, claim, .. }: &Request) -> Result<Status> {
        let expires = Moment::now() + self.ttl;
        let index = match (op, queue.0.iter().position(|place| place.claim.id == claim.id)) {
            (Op::Enter, None) => {
                if !claim.mode.admits(queue.0.iter().map(|place| place.claim.mode))? && !claim.waits
                {
                    return Ok(Status::Busy);
                }
                let (claim, notifier) = (claim.clone(), self.notifier.clone());
                queue.0.push_back(Place { claim, notifier, expires, token: None, revoked: false });
                queue.settle();
                queue.0.len() - 1
            }
            (_, None) => return Ok(Status::Absent),
            (Op::Withdraw, Some(index)) => {
                queue.0.remove(index);
                queue.settle();
                return Ok(Status::Withdrawn);
            }
            (_, Some(index)) => index,
        };
        let place = &mut queue.0[index];
        if place.revoked {
            return Ok(Status::Revoked);
        }
        if *op != Op::Check {
            place.expires = expires;
        }
        Ok(place.token.map_or(Status::Waiting, Status::Held))
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("memory", self.ttl).with(Feature::ALL);
        (profile.batch, profile.orders_entries) = (256, true);
        profile
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let apply = |request: &Request| {
            self.with_queue(&request.claim.name, |queue| self.apply(queue, request))
        };
        Ok(batch.iter().map(|request| apply(request).map(Reply::from)).collect())
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        Ok(self.with_queue(name, |queue| queue.0.iter().map(Place::entry).collect()))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let first = format!("{}{prefix}", self.prefix);
        let after = cursor.map(|name| format!("{}{name}", self.prefix));
        let start = after.map_or(Bound::Included(first.clone()), Bound::Excluded);
        let names: Vec<String> = (locked(&self.store).range((start, Bound::Unbounded)))
            .take_while(|(key, _)| key.starts_with(&first))
            .map(|(key, _)| key[self.prefix.len()..].into())
            .take(1000)
            .collect();
        let mut page = Page { locks: Vec::new(), next: names.last().cloned() };
        for name in names {
            page.locks.push(Listing { entries: self.inspect(&name).await?, name });
        }
        Ok(page)
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        self.with_queue(name, |queue| {
            queue.0.retain_mut(|place| {
                let chosen = place.claim.id.to_string() == entry.id;
                place.revoked |= chosen;
                !(chosen && force)
            });
            queue.settle();
        });
        Ok(())
    }
}

#[derive(Debug)]
struct Place {
    claim: Arc<Claim>,
    notifier: Notifier,
    expires: Moment,
    token: Option<u64>,
    revoked: bool,
}

impl Place {
    fn entry(&self) -> Entry {
        let entry = Entry::new(self.claim.id.to_string(), self.claim.record().as_bytes());
        if self.token.is_some() { entry.holding(self.token).revoked(self.revoked) } else { entry }
    }
}

#[derive(Debug, Default)]
struct Queue(VecDeque<Place>);

impl Queue {
    /// Drops the claims whose leases have ended, and grants those whose turn has come.
    fn settle(&mut self) {
        // One counter for the process, so that tokens rise even if a store is dropped and remade.
        static TOKENS: AtomicU64 = AtomicU64::new(1);
        let now = Moment::now();
        self.0.retain(|place| now < place.expires);
        for index in self.0.partition_point(|place| place.token.is_some())..self.0.len() {
            let ahead = self.0.range(..index).map(|place| place.claim.mode);
            if !self.0[index].claim.mode.admits(ahead).unwrap_or(false) {
                break;
            }
            let (place, token) = (&mut self.0[index], TOKENS.fetch_add(1, Relaxed));
            place.token = Some(token);
            place.notifier.granted(place.claim.id, token);
        }
    }
}
