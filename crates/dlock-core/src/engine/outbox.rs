//! Batching: which of the requests that are ready travel together.
//!
//! Nothing waits for a batch to fill. Requests gather only while every lane is taken.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::Profile;
use crate::backend::{Claim, ClaimId, Op, Request};

/// A name's claims with a call to make.
#[derive(Default)]
struct Line {
    /// Those that are stored. They go first, so that a release never waits behind new arrivals.
    stored: VecDeque<ClaimId>,
    entering: VecDeque<ClaimId>,
    /// The entering claims that do not wait, and how many of them the batch in flight left behind.
    trying: Vec<ClaimId>,
    left_behind: usize,
}

/// The calls to send. A name is in one batch at a time, so its calls arrive in order: a lock that
/// follows a release finds it done.
pub(super) struct Outbox {
    batch: usize,
    orders_entries: bool,
    /// Has every name that is ready or in flight.
    lines: HashMap<Arc<str>, Line>,
    ready: VecDeque<Arc<str>>,
}

impl Outbox {
    pub(super) fn new(profile: &Profile) -> Self {
        let (batch, orders_entries) = (profile.batch.max(1), profile.orders_entries);
        Self { batch, orders_entries, lines: HashMap::new(), ready: VecDeque::new() }
    }

    pub(super) fn push(&mut self, &Claim { ref name, id, waits, .. }: &Claim, entering: bool) {
        let line = self.lines.entry(name.clone()).or_insert_with(|| {
            self.ready.push_back(name.clone());
            Line::default()
        });
        if entering { &mut line.entering } else { &mut line.stored }.push_back(id);
        if entering && !waits {
            line.trying.push(id);
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes a batch. `request` gives a claim's, if it still has one.
    pub(super) fn take(
        &mut self,
        mut request: impl FnMut(ClaimId) -> Option<Request>,
    ) -> Vec<Request> {
        let (most, mut batch) = (self.batch, Vec::new());
        while batch.len() < most
            && let Some(name) = self.ready.pop_front()
            && let Some(line) = self.lines.get_mut(&name)
        {
            let before = batch.len();
            while batch.len() < most
                && let Some(id) = line.stored.pop_front().or_else(|| line.entering.pop_front())
            {
                batch.extend(request(id));
                let entered = batch[before..].last().is_some_and(|last| last.op == Op::Enter);
                if entered && !self.orders_entries {
                    break;
                }
            }
            if line.entering.is_empty() {
                line.trying = Vec::new();
            }
            line.left_behind = line.trying.len();
            if batch.len() == before {
                self.lines.remove(&name);
            }
        }
        batch
    }

    /// Takes the tries that were already in a name's line when its batch left. Whatever that batch
    /// found was true during their calls, so it can answer them too.
    pub(super) fn left_behind(&mut self, name: &str) -> Vec<ClaimId> {
        let Some(line) = self.lines.get_mut(name) else { return Vec::new() };
        line.trying.drain(..std::mem::take(&mut line.left_behind)).collect()
    }

    /// Lets the names of an answered batch travel again.
    pub(super) fn landed(&mut self, batch: &[Request]) {
        for requests in batch.chunk_by(|a, b| a.claim.name == b.claim.name) {
            if let Some((name, line)) = self.lines.remove_entry(&requests[0].claim.name)
                && !(line.stored.is_empty() && line.entering.is_empty())
            {
                self.ready.push_back(name.clone());
                self.lines.insert(name, line);
            }
        }
    }
}
