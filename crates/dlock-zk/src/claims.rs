//! What a client knows of its own nodes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use dlock_core::backend::{Claim, ClaimId, unescape};

use crate::format;

/// How many names [`Claims::left_standing`] may hold. A name that is forgotten costs a round trip.
const HINTS: usize = 1024;

/// A claim that may have a node in the current session.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    /// The server's number for it. If no creation is under way, `None` means that it has no node.
    pub sequence: Option<u32>,
    /// Its token, once it holds.
    pub token: Option<u64>,
    /// Whether it arrived to find nobody, in a container of dlock's. It then takes that along.
    pub alone: bool,
    weight: usize,
}

/// A claim is noted here before its node is asked for, and until that is known to be gone. So a
/// node with this client's id that is not here is a stray.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    nodes: BTreeMap<(Arc<str>, ClaimId), Node>,
    waiters: BTreeMap<(Arc<str>, u32), Arc<Claim>>,
    /// Locks whose container was still there when this client's last claim left.
    left_standing: HashSet<Arc<str>>,
    weight: usize,
}

/// What an ephemeral node of the session turned out to be.
#[derive(Debug, PartialEq)]
pub(crate) enum Found {
    Known,
    Adopted,
    Stray,
}

impl Claims {
    pub(crate) fn get(&self, claim: &Claim) -> Option<Node> {
        self.nodes.get(&key(claim)).copied()
    }

    /// Changes a claim that is still noted. A reply may arrive after its session has ended.
    pub(crate) fn update(&mut self, claim: &Claim, change: impl FnOnce(&mut Node)) {
        self.nodes.get_mut(&key(claim)).map(change);
    }

    /// The sum of its claims' [weights](format::Root::weight).
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    pub(crate) fn note(&mut self, claim: &Claim, weight: usize) {
        self.nodes.entry(key(claim)).or_insert_with(|| {
            self.weight += weight;
            Node { weight, ..Node::default() }
        });
    }

    pub(crate) fn forget(&mut self, claim: &Claim) {
        self.stop_waiting(claim);
        self.weight -= self.nodes.remove(&key(claim)).map_or(0, |node| node.weight);
    }

    pub(crate) fn start_waiting(&mut self, claim: &Arc<Claim>) {
        if let Some(Node { sequence: Some(sequence), token: None, .. }) = self.get(claim) {
            self.waiters.insert((claim.name.clone(), sequence), claim.clone());
        }
    }

    pub(crate) fn grant(&mut self, claim: &Claim, token: u64) {
        self.stop_waiting(claim);
        self.update(claim, |node| node.token = Some(token));
    }

    fn stop_waiting(&mut self, claim: &Claim) {
        if let Some(sequence) = self.get(claim).and_then(|node| node.sequence) {
            let place = (claim.name.clone(), sequence);
            // Numbers start again if the lock was deleted by hand.
            if self.waiters.get(&place).is_some_and(|waiter| waiter.id == claim.id) {
                self.waiters.remove(&place);
            }
        }
    }

    /// This client's next claim to be granted, and its number.
    pub(crate) fn first_waiter(&self, name: &Arc<str>) -> Option<(Arc<Claim>, u32)> {
        let mut waiters = self.waiters.range((name.clone(), 0)..=(name.clone(), u32::MAX));
        waiters.next().map(|((_, sequence), claim)| (claim.clone(), *sequence))
    }

    /// Whether this client has a node on the lock, other than that of `except`.
    pub(crate) fn has_node(&self, name: &Arc<str>, except: Option<ClaimId>) -> bool {
        let ids = (name.clone(), ClaimId::from(0))..=(name.clone(), ClaimId::from(u128::MAX));
        self.nodes.range(ids).any(|((_, id), node)| Some(*id) != except && node.sequence.is_some())
    }

    pub(crate) fn was_left_standing(&self, name: &str) -> bool {
        self.left_standing.contains(name)
    }

    pub(crate) fn set_left_standing(&mut self, name: &Arc<str>, standing: bool) {
        if !standing {
            self.left_standing.remove(name);
        } else if self.left_standing.insert(name.clone()) && self.left_standing.len() > HINTS {
            self.left_standing.clear();
        }
    }

    /// Gives the node at `path` to the claim that asked for it and never heard back.
    pub(crate) fn adopt(&mut self, client: u64, path: &str) -> Found {
        let mut segments = path.rsplit('/');
        let (child, lock) = (segments.next().unwrap_or(""), segments.next().unwrap_or(""));
        let ours = format::split_id(child).filter(|(id, _)| (id.get() >> 64) as u64 == client);
        let Some((id, _)) = ours else { return Found::Known };
        match (self.nodes.get_mut(&(unescape(lock).into(), id)), format::split_sequence(child)) {
            (Some(node), Some((_, sequence))) if node.sequence == Some(sequence) => Found::Known,
            (Some(node @ Node { sequence: None, .. }), Some((_, sequence))) => {
                node.sequence = Some(sequence);
                Found::Adopted
            }
            _ => Found::Stray,
        }
    }
}

fn key(claim: &Claim) -> (Arc<str>, ClaimId) {
    (claim.name.clone(), claim.id)
}
