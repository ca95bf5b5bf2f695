//! Who holds a lock, worked out from the front of its queue. There is no I/O here.
//!
//! A grant is never written. A claim holds once the rule admits it past every row before it, and
//! since rows only leave from there, it holds for as long as it lives.

use std::collections::BTreeMap;

use dlock_core::Result;
use dlock_core::backend::{Claim, Mode, Status};

use crate::format::{BATCH, Key, Row};

/// The first claims of one queue.
#[derive(Debug, Default)]
pub(crate) struct Front {
    pub rows: Vec<Row>,
    /// Whether there may be more.
    cut: bool,
}

impl Front {
    /// The claims that hold. An expired claim blocks those behind it until it is deleted, because a
    /// renewal of it may be about to commit.
    pub(crate) fn holders(&self) -> &[Row] {
        self.holders_behind(&[])
    }

    /// The claims that hold, and would not if claims in these modes had stayed.
    pub(crate) fn admitted_without(&self, gone: &[Mode]) -> &[Row] {
        &self.holders()[self.holders_behind(gone).len()..]
    }

    fn holders_behind(&self, ahead: &[Mode]) -> &[Row] {
        let live = self.rows.iter().take_while(|row| row.live && !row.barred).count();
        // Whoever is before an admitted claim is admitted too.
        let held = self.rows[..live].partition_point(|row| {
            let before = self.rows.iter().take_while(|other| other.token < row.token);
            let modes = ahead.iter().copied().chain(before.map(|other| other.mode));
            row.mode.admits(modes).unwrap_or(false)
        });
        &self.rows[..held]
    }

    pub(crate) fn expired(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.live)
    }

    /// How a claim stands. One that lies beyond the front is taken to be there.
    pub(crate) fn status(&self, claim: &Claim) -> Result<Status> {
        let holders = self.holders();
        if let Some(row) = holders.iter().find(|row| row.id == claim.id) {
            return Ok(row.as_holder());
        }
        if self.rows.first().is_some_and(|row| row.barred) {
            return Ok(Status::Busy);
        }
        if !self.rows.iter().find(|row| row.id == claim.id).map_or(self.cut, |row| row.live) {
            return Ok(Status::Absent);
        }
        claim.mode.admits(holders.iter().map(|row| row.mode)).map(|_| Status::Waiting)
    }
}

impl Row {
    pub(crate) fn as_holder(&self) -> Status {
        if self.revoked { Status::Revoked } else { Status::Held(self.token) }
    }
}

/// The fronts of several queues, read a page at a time so that a long queue costs no more than a
/// short one.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    /// How many claims to read of each queue that is still to be read.
    unread: BTreeMap<Key, usize>,
    pub fronts: BTreeMap<Key, Front>,
}

impl Reading {
    /// Asks for a front, or for it again. `mode` is a guess at that of its holders.
    pub(crate) fn want(&mut self, key: Key, mode: Mode) {
        let holders = match mode {
            Mode::Exclusive => 1,
            Mode::Shared => BATCH,
            Mode::Permit(permits) => BATCH.min(permits.get() as usize),
        };
        self.unread.insert(key, holders + 2);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.unread.is_empty()
    }

    /// Whether nothing is left to read but this queue.
    pub(crate) fn wants_only(&self, key: &Key) -> bool {
        self.unread.keys().eq([key])
    }

    /// The statement for the next page.
    pub(crate) fn select(&self) -> String {
        Row::by_key(self.unread.keys().take(BATCH), self.limit())
    }

    fn limit(&self) -> usize {
        self.unread.values().take(BATCH).sum()
    }

    /// Takes in the answer to [`select`](Self::select).
    pub(crate) fn accept(&mut self, rows: Vec<Row>) {
        let is_full = rows.len() >= self.limit();
        let last = rows.last().filter(|_| is_full).map(|row| row.key.clone());
        let mut rows = rows.into_iter().peekable();
        for _ in 0..BATCH {
            let Some((key, _)) = self.unread.pop_first() else { return };
            let cut = last.as_ref() == Some(&key);
            let rows = std::iter::from_fn(|| rows.next_if(|row| row.key == key)).collect();
            let front = Front { rows, cut };
            let (read, all_hold) = (front.rows.len(), front.holders().len() == front.rows.len());
            let all_dead = front.expired().count() == read;
            if cut && (all_hold || all_dead && read < BATCH) {
                self.unread.insert(key, read * 8);
            } else {
                self.fronts.insert(key, front);
            }
            if cut {
                // Long queues crowd the others off a page, so the next is longer.
                let longer = |count: &mut usize| *count = BATCH.min(*count * 2).max(*count);
                self.unread.values_mut().take(BATCH).for_each(longer);
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One row for each mode code. A `!` marks an expired claim.
    fn rows(key: &str, codes: &str) -> Vec<Row> {
        let row = |(token, code): (u64, &str)| Row {
            key: key.into(),
            id: u128::from(token).into(),
            token,
            mode: Mode::from_code(code.trim_end_matches('!')),
            live: !code.ends_with('!'),
            revoked: false,
            barred: false,
            alone: false,
        };
        (1..).zip(codes.split_whitespace()).map(row).collect()
    }

    #[test]
    fn mysql_release_admits_only_those_it_blocked() {
        let admitted = |gone, codes| -> Vec<u64> {
            let front = Front { rows: rows("a", codes), cut: false };
            front.admitted_without(&[Mode::from_code(gone)]).iter().map(|row| row.token).collect()
        };
        assert_eq!(admitted("x", "x x"), [1]);
        assert_eq!(admitted("x", "s s x s"), [1, 2]);
        assert_eq!(admitted("s", "s s x"), [0; 0]);
        assert_eq!(admitted("p3", "p3 p3 p3 p3"), [3]);
        assert_eq!(admitted("x", "s s! s"), [1]);
    }

    #[test]
    fn mysql_page_that_ends_among_holders_is_read_again() {
        let mut reading = Reading::default();
        for key in ["a", "b", "c"] {
            reading.want(key.into(), Mode::Exclusive);
        }
        reading.accept(rows("b", &"s ".repeat(9)));
        assert_eq!(reading.fronts.keys().collect::<Vec<_>>(), [b"a"]);
        reading.accept([rows("b", &"s ".repeat(20)), rows("c", "x x")].concat());
        assert!(reading.is_done());
        let held: Vec<_> = reading.fronts.values().map(|front| front.holders().len()).collect();
        assert_eq!(held, [0, 20, 1]);
    }
}
