//! The stored format: `ROOT/NAME/_c_UUID-[MODE-]lock-SEQUENCE`.
//!
//! Every claim ends in `-lock-` and its number, so Curator's mutex queues behind those of any mode.

use dlock_core::backend::{Claim, ClaimId, escape};
use dlock_core::{Error, Mode, Result};
use uuid::Uuid;

/// The data of a lock's node if dlock made it, and so may delete it.
pub(crate) const CONTAINER: &[u8] = b"dlock";

/// What other clients put before the number.
const MARKERS: [(&str, Mode); 5] = [
    ("lock-", Mode::Exclusive),
    ("__WRIT__", Mode::Exclusive),
    ("__READ__", Mode::Shared),
    ("__lock__", Mode::Exclusive),
    ("__rlock__", Mode::Shared),
];

/// The parent of every lock's node.
#[derive(Clone, Debug)]
pub(crate) struct Root(String);

impl Root {
    pub(crate) fn new(chroot: &str, prefix: Option<&str>) -> Result<Self> {
        let chroot_path = path_of(chroot);
        // Other clients do not escape their chroot, and would look elsewhere.
        if chroot_path.len() > 255 || chroot_path.contains('%') {
            return Err(Error::invalid(
                "a chroot is at most 255 bytes of printable ASCII, with no space, % or dot segment",
            ));
        }
        Ok(Self(chroot_path + &path_of(prefix.unwrap_or("dlock"))))
    }

    pub(crate) fn path(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }

    pub(crate) fn lock(&self, name: &str) -> String {
        format!("{}/{}", self.0, escape(name))
    }

    pub(crate) fn child(&self, name: &str, child: &str) -> String {
        format!("{}/{}/{child}", self.0, escape(name))
    }

    /// The most bytes that the path of a claim on this lock takes in a transaction.
    pub(crate) fn weight(&self, name: &str) -> usize {
        // A length, a slash, and the longest child: a permit whose count has ten digits.
        self.lock(name).len() + 4 + 1 + 67
    }

    pub(crate) fn claim(&self, claim: &Claim, sequence: u32) -> String {
        self.child(&claim.name, &child_name(claim, sequence))
    }
}

fn path_of(text: &str) -> String {
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    segments.map(|segment| format!("/{}", escape(segment))).collect()
}

/// A claim's name before the server numbers it.
pub(crate) fn stem(claim: &Claim) -> String {
    let id = Uuid::from_u128(claim.id.get());
    match claim.mode {
        Mode::Exclusive => format!("_c_{id}-lock-"),
        mode => format!("_c_{id}-{}-lock-", mode.code()),
    }
}

pub(crate) fn child_name(claim: &Claim, sequence: u32) -> String {
    format!("{}{sequence:010}", stem(claim))
}

/// The id in a child's name, and what follows it.
pub(crate) fn split_id(child: &str) -> Option<(ClaimId, &str)> {
    let (id, rest) = child.strip_prefix("_c_")?.split_at_checked(36)?;
    Some((Uuid::try_parse(id).ok()?.as_u128().into(), rest))
}

/// What comes before the number at the end of a name or path, and the number.
///
/// The server's counter sticks at `i32::MAX` or turns negative, and then orders nothing.
pub(crate) fn split_sequence(text: &str) -> Option<(&str, u32)> {
    let (stem, digits) = text.split_at_checked(text.len().checked_sub(10)?)?;
    let usable = !stem.ends_with("--") && digits.bytes().all(|byte| byte.is_ascii_digit());
    let sequence = digits.parse().ok().filter(|&number| usable && number < i32::MAX as u32)?;
    Some((stem, sequence))
}

/// A claim by any kind of client, as its name shows it.
#[derive(Debug)]
pub(crate) struct Child {
    pub name: String,
    pub mode: Mode,
    sequence: u32,
}

impl Child {
    pub(crate) fn parse(name: String) -> Option<Self> {
        let (stem, sequence) = split_sequence(&name)?;
        let (_, marked) = MARKERS.into_iter().find(|(marker, _)| stem.ends_with(marker))?;
        let code =
            split_id(stem).and_then(|(_, rest)| rest.strip_prefix('-')?.strip_suffix("-lock-"));
        Some(Self { mode: code.map_or(marked, Mode::from_code), sequence, name })
    }

    /// The claims among a lock's children, in order of arrival.
    pub(crate) fn queue(children: Vec<String>) -> Vec<Self> {
        let mut queue: Vec<_> = children.into_iter().filter_map(Self::parse).collect();
        queue.sort_unstable_by_key(|child| child.sequence);
        queue
    }
}

/// The claims before the one of this name, if it is in the queue.
pub(crate) fn ahead<'a>(queue: &'a [Child], name: &str) -> Option<&'a [Child]> {
    queue.iter().position(|child| child.name == name).map(|place| &queue[..place])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "_c_0a1b2c3d-0000-4000-8000-00000000002a";

    #[test]
    fn children_of_every_client_are_ordered_by_their_numbers() {
        let expected = [
            (format!("{ID}-p3-lock-0000000001"), Mode::from_code("p3")),
            ("ffff__lock__0000000002".into(), Mode::Exclusive),
            (format!("{ID}-__READ__0000000003"), Mode::Shared),
            (format!("{ID}-s-lock-0000000004"), Mode::Shared),
            ("aaaa__rlock__0000000005".into(), Mode::Shared),
            (format!("{ID}-__WRIT__0000000006"), Mode::Exclusive),
            (format!("{ID}-lock-2147483646"), Mode::Exclusive),
        ];
        let others = ["config", "order-1234567890", "lock-", "ééééééé", "lock-+000000001"];
        let names = expected.iter().rev().map(|(name, _)| name.clone());
        let queue = Child::queue(names.chain(others.map(String::from)).collect());
        let found: Vec<_> = queue.into_iter().map(|child| (child.name, child.mode)).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_number_that_overflowed_orders_nothing() {
        for number in [i32::MAX, i32::MIN, i32::MIN + 1, -1_000_000_000, -1] {
            assert_eq!(split_sequence(&format!("{ID}-lock-{number:010}")), None, "{number}");
        }
    }

    #[test]
    fn spellings_of_a_prefix_give_one_root() {
        let lock = |chroot, prefix| Root::new(chroot, prefix).map(|root| root.lock("a/b"));
        for prefix in ["app/locks", "/app/locks", "/app/locks/", "app//locks/"] {
            assert_eq!(lock("", Some(prefix)).unwrap(), "/app/locks/a%2Fb");
        }
        assert_eq!(lock("/site/", None).unwrap(), "/site/dlock/a%2Fb");
        assert_eq!(lock("", Some("")).unwrap(), "/a%2Fb");
        assert_eq!(lock("", Some("../\0")).unwrap(), "/%2E%2E/%00/a%2Fb");
        assert!(lock("my site", None).is_err());
    }
}
