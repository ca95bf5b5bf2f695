//! Who waits, what they watch, and whose turn a deletion brings.
//!
//! A waiter knows from a read how many claims stood before it. Near its turn, it shares a watch on
//! its lock's queue and counts their deletions. The same watch would show its own key's, so at the
//! last one it holds the lock and need not ask. Far from its turn, it watches only a marker, so that
//! a release reaches a bounded number of clients.
//!
//! Watches start at the present, since one that starts in the past waits for a loop that etcd runs
//! every 100 ms. A waiter whose read is older than its watch reads again.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use dlock_core::Mode;
use dlock_core::backend::{Claim, ClaimId, Notifier};
use etcd_client::{WatchFilterType, WatchOptions};
use tokio::sync::mpsc::UnboundedSender;

use crate::format::Keys;
use crate::queue::{Ahead, Marker, NEAR};

/// How many deletions are kept for a read whose reply they overtake.
const RECENT: usize = 256;

/// What the watch stream is to do.
pub(crate) enum Order {
    Start(Vec<u8>, WatchOptions),
    Cancel(i64),
}

pub(crate) struct Deletion {
    pub revision: i64,
    pub created: i64,
    pub mode: Mode,
}

struct Waiter {
    id: ClaimId,
    ahead: Ahead,
    /// The revision at which `ahead` was true.
    as_of: i64,
}

#[derive(Default)]
struct Watch {
    id: i64,
    /// The create revision of the marker that it is on, or `None` for the whole queue.
    marker: Option<i64>,
    /// Once it runs: `recent` has every deletion that it has seen after this revision.
    since: Option<i64>,
    recent: VecDeque<Deletion>,
}

/// This client's waiters on one name, by create revision.
#[derive(Default)]
struct Line {
    waiters: BTreeMap<i64, Waiter>,
    watch: Option<Watch>,
    /// Whether it has had no waiter since the last sweep.
    idle: bool,
}

impl Line {
    /// Counts the deletions that waiters have not seen, and grants the lock where that frees it.
    fn advance(&mut self, notifier: &Notifier) {
        let Some(Watch { marker: None, since: Some(since), recent, .. }) = &self.watch else {
            return;
        };
        let latest = recent.back().map_or(*since, |deletion| deletion.revision);
        let mut blocked = false;
        self.waiters.retain(|&created, waiter| {
            if waiter.as_of < *since {
                return true;
            }
            for deletion in recent.iter().rev().take_while(|it| it.revision > waiter.as_of) {
                if deletion.created == created {
                    notifier.wake(waiter.id);
                    return false;
                } else if deletion.created < created {
                    waiter.ahead.remove(deletion.created, deletion.mode);
                }
            }
            waiter.as_of = waiter.as_of.max(latest);
            blocked = blocked || !waiter.ahead.admits();
            if !blocked {
                notifier.granted(waiter.id, created as u64);
            }
            blocked
        });
    }

    /// Whether a waiter relies on the watch, and has not seen what came before it.
    fn has_missed(&self, waiter: &Waiter) -> bool {
        self.watch.as_ref().is_some_and(|watch| {
            let marker = waiter.ahead.marker.as_ref().map(|marker| marker.revision);
            (watch.marker.is_none() || watch.marker == marker)
                && watch.since.is_some_and(|since| waiter.as_of < since)
        })
    }
}

pub(crate) struct Waiters {
    keys: Keys,
    notifier: Notifier,
    lines: HashMap<Arc<str>, Line>,
    /// The name that each watch is for.
    watched: HashMap<i64, Arc<str>>,
    /// No id is used twice, so nothing that an earlier stream says is taken for a later one's.
    last_watch: i64,
    stream: Option<UnboundedSender<Order>>,
}

impl Waiters {
    pub(crate) fn new(keys: Keys, notifier: Notifier) -> Self {
        let (lines, watched) = Default::default();
        Self { keys, notifier, lines, watched, last_watch: 0, stream: None }
    }

    /// Notes what stood before a waiter at revision `as_of`.
    pub(crate) fn insert(&mut self, claim: &Claim, created: i64, ahead: Ahead, as_of: i64) {
        let line = self.lines.entry(claim.name.clone()).or_default();
        let waiter = Waiter { id: claim.id, ahead, as_of };
        if line.has_missed(&waiter) {
            self.notifier.wake(claim.id);
        }
        line.waiters.insert(created, waiter);
        line.idle = false;
        line.advance(&self.notifier);
        self.aim(&claim.name);
    }

    pub(crate) fn remove(&mut self, name: &Arc<str>, created: i64) {
        if self.lines.get_mut(name).and_then(|line| line.waiters.remove(&created)).is_some() {
            self.aim(name);
        }
    }

    pub(crate) fn marker(&self, name: &str, created: i64) -> Option<Marker> {
        self.lines.get(name)?.waiters.get(&created)?.ahead.marker.clone()
    }

    /// A waiter's marker is gone, so only a read of the queue can say how it stands.
    pub(crate) fn passed_marker(&mut self, name: &str, created: i64) {
        if let Some(waiter) = self.lines.get_mut(name).and_then(|it| it.waiters.get_mut(&created)) {
            waiter.ahead.marker = None;
            self.notifier.wake(waiter.id);
        }
    }

    /// Gives a line the watch that its first waiter needs. The others' turns come no sooner.
    fn aim(&mut self, name: &Arc<str>) {
        let (Some(stream), Some(line)) = (&self.stream, self.lines.get_mut(name)) else { return };
        let Some(first) = line.waiters.values().next() else { return };
        // The more waiters share a watch on the queue, the further back it is worth its events.
        let marker = match &first.ahead.marker {
            _ if first.ahead.unlike <= NEAR * line.waiters.len() => None,
            Some(marker) => Some(marker),
            None => return self.notifier.wake(first.id),
        };
        let revision = marker.map(|marker| marker.revision);
        if line.watch.as_ref().is_some_and(|watch| watch.marker == revision) {
            return;
        }
        self.last_watch += 1;
        let id = self.last_watch;
        if let Some(old) = line.watch.replace(Watch { id, marker: revision, ..Watch::default() }) {
            self.watched.remove(&old.id);
            let _ = stream.send(Order::Cancel(old.id));
        }
        self.watched.insert(id, name.clone());
        let deletions = WatchOptions::new().with_filters([WatchFilterType::NoPut]).with_prev_key();
        let options = deletions.with_watch_id(id);
        let _ = stream.send(match marker {
            Some(marker) => Order::Start(marker.key.clone(), options),
            None => Order::Start(self.keys.queue(name).into(), options.with_prefix()),
        });
    }

    /// Starts every watch anew on another stream.
    pub(crate) fn attach(&mut self, stream: UnboundedSender<Order>) {
        self.stream = Some(stream);
        self.watched.clear();
        self.lines.values_mut().for_each(|line| line.watch = None);
        let names: Vec<_> = self.lines.keys().cloned().collect();
        names.iter().for_each(|name| self.aim(name));
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.is_closed())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(crate) fn wake_all(&self) {
        self.notifier.wake_all();
    }

    pub(crate) fn wants(&self, watch: i64) -> bool {
        self.watched.contains_key(&watch)
    }

    /// A watch will report every deletion after this revision.
    pub(crate) fn started(&mut self, watch: i64, revision: i64) {
        let Some(line) = self.watched.get(&watch).and_then(|name| self.lines.get_mut(name)) else {
            return;
        };
        if let Some(watch) = &mut line.watch {
            watch.since = Some(revision);
        }
        let missed = line.waiters.values().filter(|waiter| line.has_missed(waiter));
        missed.for_each(|waiter| self.notifier.wake(waiter.id));
    }

    pub(crate) fn deleted(&mut self, watch: i64, deletions: Vec<Deletion>) {
        let Some(name) = self.watched.get(&watch).cloned() else { return };
        let Some(line) = self.lines.get_mut(&name) else { return };
        let Some(watch) = &mut line.watch else { return };
        if let Some(marker) = watch.marker {
            // A read that still found the marker may be on its way, and must be repeated too.
            watch.since = deletions.last().map(|deletion| deletion.revision);
            for waiter in line.waiters.values_mut() {
                if waiter.ahead.marker.take_if(|it| it.revision == marker).is_some() {
                    self.notifier.wake(waiter.id);
                }
            }
            return;
        }
        watch.recent.extend(deletions);
        line.advance(&self.notifier);
        if let Some(watch) = &mut line.watch {
            let excess = watch.recent.len().saturating_sub(RECENT);
            watch.since =
                watch.recent.drain(..excess).next_back().map(|it| it.revision).or(watch.since);
        }
        self.aim(&name);
    }

    /// Ends the watches that no waiter has used since the last sweep. Until then a watch stays open,
    /// so that a client which takes turns on a lock does not start one for each turn.
    pub(crate) fn sweep(&mut self) {
        self.lines.retain(|_, line| {
            let was_idle = std::mem::replace(&mut line.idle, line.waiters.is_empty());
            if let (true, Some(watch), Some(stream)) = (was_idle, &line.watch, &self.stream) {
                self.watched.remove(&watch.id);
                let _ = stream.send(Order::Cancel(watch.id));
            }
            !was_idle
        });
    }
}
