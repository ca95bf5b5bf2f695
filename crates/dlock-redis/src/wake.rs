//! Wake-ups: each client listens on a channel of its own, on every connection that takes locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use dlock_core::backend::{ClaimId, Notifier};
use redis::{PushInfo, PushKind, Value};

/// Which of a node's connections is the current one.
#[derive(Default)]
pub(crate) struct Generations {
    latest: AtomicU64,
    retired: AtomicBool,
}

impl Generations {
    /// None is current from now on.
    pub(crate) fn retire(&self) {
        self.retired.store(true, SeqCst);
    }
}

/// Hears one connection's messages.
pub(crate) struct Listener {
    notifier: Notifier,
    /// Whether one server's word is a grant, and not just a hint.
    decides: bool,
    generations: Arc<Generations>,
    generation: u64,
    working: AtomicBool,
}

impl Listener {
    /// Listens for a new connection, which supersedes the node's others.
    pub(crate) fn new(notifier: Notifier, decides: bool, generations: Arc<Generations>) -> Self {
        let generation = generations.latest.fetch_add(1, SeqCst) + 1;
        Self { notifier, decides, generations, generation, working: AtomicBool::new(false) }
    }

    pub(crate) fn channel(&self) -> String {
        format!("dlock:{:016x}", self.notifier.client())
    }

    /// An older connection may speak for a server that is gone. A grant from there must not be
    /// joined to a lease that its successor has renewed.
    pub(crate) fn is_current(&self) -> bool {
        let Generations { latest, retired } = &*self.generations;
        latest.load(SeqCst) == self.generation && !retired.load(SeqCst)
    }

    /// The connection has carried a batch. Waking waiters any sooner would undo their backoff.
    pub(crate) fn works(&self) {
        if !self.working.swap(true, SeqCst) {
            self.notifier.wake_all();
        }
    }

    pub(crate) fn hear(&self, PushInfo { kind, data }: PushInfo) {
        match (kind, data.get(1).and_then(read)) {
            // Their calls reconnect.
            (PushKind::Disconnection, _) if self.working.load(SeqCst) => self.notifier.wake_all(),
            (PushKind::Message, Some((claim, token @ 1..)))
                if self.decides && self.is_current() =>
            {
                self.notifier.granted(claim, token);
            }
            (PushKind::Message, Some((claim, _))) => self.notifier.wake(claim),
            _ => {}
        }
    }
}

fn read(message: &Value) -> Option<(ClaimId, u64)> {
    let Value::BulkString(message) = message else { return None };
    let (claim, token) = str::from_utf8(message).ok()?.split_once(' ')?;
    Some((claim.parse().ok()?, token.parse().ok()?))
}
