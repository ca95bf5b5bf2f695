//! Batching: which of the requests that are ready travel together.
//!
//! Nothing waits for a batch to fill. Requests gather only while every lane is taken.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::backend::{ClaimId, Op, Request};

/// A name's claims with a call to make.
#[derive(Default)]
struct Line {
    /// Those that are stored. They go first, so that a release never waits behind new arrivals.
    stored: VecDeque<ClaimId>,
    entering: VecDeque<ClaimId>,
}

/// The calls to send. A name is in one batch at a time, so its calls arrive in order: a lock that
/// follows a release finds it done.
#[derive(Default)]
pub(super) struct Outbox {
    /// Has every name that is ready or in flight.
    lines: HashMap<Arc<str>, Line>,
    ready: VecDeque<Arc<str>>,
}

impl Outbox {
    pub(super) fn push(&mut self, name: &Arc<str>, id: ClaimId, entering: bool) {
        let line = self.lines.entry(name.clone()).or_insert_with(|| {
            self.ready.push_back(name.clone());
            Line::default()
        });
        if entering { &mut line.entering } else { &mut line.stored }.push_back(id);
    }

    /// Takes up to `most` requests. `request` gives a claim's, if it still has one.
    pub(super) fn take(
        &mut self,
        most: usize,
        mut request: impl FnMut(ClaimId) -> Option<Request>,
    ) -> Vec<Request> {
        let mut batch = Vec::new();
        while batch.len() < most
            && let Some(name) = self.ready.pop_front()
            && let Some(line) = self.lines.get_mut(&name)
        {
            let before = batch.len();
            while batch.len() < most
                && let Some(id) = line.stored.pop_front().or_else(|| line.entering.pop_front())
            {
                batch.extend(request(id));
                // The writes of one transaction may share a revision, and could not be ordered.
                if batch[before..].last().is_some_and(|last| last.op == Op::Enter) {
                    break;
                }
            }
            if batch.len() == before {
                self.lines.remove(&name);
            }
        }
        batch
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
