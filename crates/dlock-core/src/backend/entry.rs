//! Claims as an observer sees them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Holder, Mode};
use crate::FencingToken;

/// A claim as it is stored on the server, by dlock or by another kind of client.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// What the server knows it by.
    pub id: String,
    /// With whom it shares the lock.
    pub mode: Mode,
    /// Who made it, or `None` if dlock did not.
    pub holder: Option<Holder>,
    /// When it was made, by its maker's clock.
    pub since: Option<SystemTime>,
    /// Whether it holds the lock. If not, it waits.
    pub held: bool,
    /// A holder's token, if it has one.
    pub token: Option<FencingToken>,
    /// Whether its holder was asked to stop.
    pub revoked: bool,
}

impl Entry {
    /// A waiter, read from its [`Claim::record`](super::Claim::record). Any other bytes make it a
    /// stranger's exclusive claim.
    pub fn new(id: impl Into<String>, record: &[u8]) -> Self {
        let (mode, since, holder) = match parse(record) {
            Some((mode, since, holder)) => (mode, Some(since), Some(holder)),
            None => (Mode::Exclusive, None, None),
        };
        Self { id: id.into(), mode, holder, since, held: false, token: None, revoked: false }
    }

    /// Makes it a holder.
    #[must_use]
    pub fn holding(self, token: Option<u64>) -> Self {
        Self { held: true, token: token.map(FencingToken::new), ..self }
    }

    /// Sets whether it was revoked.
    #[must_use]
    pub fn revoked(self, revoked: bool) -> Self {
        Self { revoked, ..self }
    }

    /// Reads a whole queue from a server that stores only the order. Each entry comes with the
    /// token that it has if the admission rule lets it hold.
    pub fn queue(entries: impl IntoIterator<Item = (Entry, u64)>) -> Vec<Entry> {
        let mut queue: Vec<Entry> = Vec::new();
        for (entry, token) in entries {
            let holds = queue.last().is_none_or(|last| last.held)
                && entry.mode.admits(queue.iter().map(|ahead| ahead.mode)).unwrap_or(false);
            queue.push(if holds { entry.holding(Some(token)) } else { entry });
        }
        queue
    }
}

fn parse(record: &[u8]) -> Option<(Mode, SystemTime, Holder)> {
    let mut fields = str::from_utf8(record).ok()?.strip_prefix("dlock1 ")?.splitn(5, ' ');
    let mode = Mode::from_code(fields.next()?);
    let since = UNIX_EPOCH.checked_add(Duration::from_millis(fields.next()?.parse().ok()?))?;
    let pid = fields.next()?.parse().ok()?;
    Some((mode, since, Holder { pid, host: fields.next()?.into(), label: fields.next()?.into() }))
}

/// A lock and its claims.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Listing {
    /// The lock's name, without the prefix.
    pub name: String,
    /// Its holders, then its waiters in order.
    pub entries: Vec<Entry>,
}

/// A part of a list of locks.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The locks. There may be none, even when more pages follow.
    pub locks: Vec<Listing>,
    /// The cursor for the next page, or `None` after the last.
    pub next: Option<String>,
}
