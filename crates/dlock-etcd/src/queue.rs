//! Where a claim stands in a queue, which is ordered by create revision.

use std::iter::repeat_n;

use dlock_core::{Mode, Result};
use etcd_client::KeyValue;

use crate::format;

/// A claim that must outlast more than this many others is far from its turn.
pub(crate) const NEAR: usize = 32;

/// A claim well ahead of a far one, whose turn cannot come while it is there.
#[derive(Clone, Debug)]
pub(crate) struct Marker {
    pub key: Vec<u8>,
    pub revision: i64,
}

/// What stands before a claim. No claim can join those, so it is enough to count them out.
#[derive(Clone, Debug)]
pub(crate) struct Ahead {
    mode: Mode,
    /// The claims that it may share the lock with.
    alike: usize,
    /// The claims that must all go.
    pub unlike: usize,
    pub marker: Option<Marker>,
}

impl Ahead {
    /// For an exclusive claim, which need not know the modes of the others.
    pub(crate) fn exclusive(unlike: usize) -> Self {
        Self { mode: Mode::Exclusive, alike: 0, unlike, marker: None }
    }

    pub(crate) fn admits(&self) -> bool {
        self.unlike == 0 && self.mode.admits(repeat_n(self.mode, self.alike)).unwrap_or(false)
    }

    pub(crate) fn remove(&mut self, created: i64, other: Mode) {
        self.marker.take_if(|marker| marker.revision == created);
        let count = if shares(self.mode, other) { &mut self.alike } else { &mut self.unlike };
        *count = count.saturating_sub(1);
    }
}

fn shares(mode: Mode, other: Mode) -> bool {
    mode != Mode::Exclusive && mode == other
}

/// A lock's claims as they were read, in order.
pub(crate) struct Queue<'a>(Vec<(&'a KeyValue, Mode)>);

impl<'a> Queue<'a> {
    pub(crate) fn new(stored: &'a [KeyValue]) -> Self {
        let mut claims: Vec<_> = stored.iter().map(|claim| (claim, format::mode(claim))).collect();
        claims.sort_by_key(|(claim, _)| claim.create_revision());
        Self(claims)
    }

    /// The claim that was created at `revision`. A transaction enters one claim a name.
    pub(crate) fn find(&self, revision: i64) -> Option<&'a KeyValue> {
        let found = self.0.get(self.place(revision))?.0;
        (found.create_revision() == revision).then_some(found)
    }

    /// Fails if the claim is a permit, and the first permit disagrees about their number. A later
    /// one that disagrees is about to be refused itself, and is only waited for.
    pub(crate) fn ahead(&self, revision: i64, mode: Mode) -> Result<Ahead> {
        let before = &self.0[..self.place(revision)];
        mode.admits(before.iter().map(|&(_, it)| it).find(|it| matches!(it, Mode::Permit(_))))?;
        let others = before.iter().rev().filter(|&&(_, other)| !shares(mode, other));
        let unlike = others.clone().count();
        let marker =
            (unlike > NEAR).then(|| others.map(|(claim, _)| claim).nth(NEAR / 2)).flatten();
        let marker =
            marker.map(|it| Marker { key: it.key().into(), revision: it.create_revision() });
        Ok(Ahead { mode, alike: before.len() - unlike, unlike, marker })
    }

    fn place(&self, revision: i64) -> usize {
        self.0.partition_point(|(claim, _)| claim.create_revision() < revision)
    }
}
