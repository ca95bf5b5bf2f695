//! What is stored: the key `PREFIX NAME/LEASE-SLOT`, whose value is the claim's record.

use std::fmt;

use dlock_core::Entry;
use dlock_core::backend::{escape, unescape};
use etcd_client::KeyValue;

/// Goes before the record of a holder that was asked to stop.
pub(crate) const REVOKED: &[u8] = b"revoked ";

/// The last segment of a claim's key.
///
/// It is not the claim's id, because etcd indexes a deleted key until the next compaction, and every
/// read of the queue would step over each claim ever made. Successive claims share a slot instead.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Slot {
    /// The lease that was current when the claim began.
    pub lease: i64,
    pub number: u32,
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.lease, self.number)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Keys {
    prefix: String,
}

impl Keys {
    pub(crate) fn new(prefix: Option<&str>) -> Self {
        Self { prefix: prefix.unwrap_or("/dlock/").into() }
    }

    /// What the keys of a lock's claims start with.
    pub(crate) fn queue(&self, name: &str) -> String {
        format!("{}{}/", self.prefix, escape(name))
    }

    pub(crate) fn claim(&self, name: &str, slot: Slot) -> String {
        format!("{}{slot}", self.queue(name))
    }

    /// What the keys start with, of all locks whose names start with `start` and perhaps others.
    pub(crate) fn starting(&self, start: &str) -> String {
        // Dots are escaped only when they are the whole name.
        format!("{}{}", self.prefix, escape(if matches!(start, "." | "..") { "" } else { start }))
    }

    /// The lock in whose queue a key stands.
    pub(crate) fn name(&self, key: &[u8]) -> Option<String> {
        let segment =
            key.strip_prefix(self.prefix.as_bytes())?.split(|&byte| byte == b'/').next()?;
        let name = unescape(str::from_utf8(segment).ok()?);
        (!name.is_empty() && key.starts_with(self.queue(&name).as_bytes())).then_some(name)
    }
}

/// The first key after all that start with `text`. To etcd, a lone zero is the end of all keys.
pub(crate) fn after(text: &str) -> Vec<u8> {
    match text.as_bytes() {
        // UTF-8 has no byte 255.
        [start @ .., last] => [start, &[last + 1]].concat(),
        [] => vec![0],
    }
}

pub(crate) fn is_revoked(stored: &KeyValue) -> bool {
    stored.value().starts_with(REVOKED)
}

pub(crate) fn entry(id: String, stored: &KeyValue) -> Entry {
    let record = stored.value().strip_prefix(REVOKED).unwrap_or(stored.value());
    Entry::new(id, record).revoked(is_revoked(stored))
}

pub(crate) fn mode(stored: &KeyValue) -> dlock_core::Mode {
    entry(String::new(), stored).mode
}
