//! Hash slots, and who serves them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc};
use dlock_core::backend::Host;
use dlock_core::{Error, Result};

use crate::format::own_key;
use crate::node::announced;

const SLOTS: u16 = 16384;

pub(super) fn slot(key: &str) -> u16 {
    static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    CRC.checksum(tag(key).unwrap_or(key).as_bytes()) % SLOTS
}

/// The part of a key that alone decides its slot, if there is one.
fn tag(key: &str) -> Option<&str> {
    Some(key.split_once('{')?.1.split_once('}')?.0).filter(|tag| !tag.is_empty())
}

/// After half a tag, [`own_key_in`] could not choose a slot. A whole one puts every key in the same.
pub(super) fn check_prefix(prefix: &str) -> Result<()> {
    if prefix.contains('{') && tag(prefix).is_none() {
        return Err(Error::invalid("in a cluster, a { in the prefix must start a whole hash tag"));
    }
    Ok(())
}

/// One of dlock's own keys, tagged with the least number that falls in this slot.
pub(super) fn own_key_in(prefix: &str, purpose: &str, wanted: u16) -> Vec<u8> {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        // Every slot has one below this.
        for tag in (0..110_000).rev() {
            tags[usize::from(slot(&u32::to_string(&tag)))] = tag;
        }
        tags
    });
    own_key(prefix, &format!("{purpose}{{{}}}", TAGS[usize::from(wanted)]))
}

/// A line of CLUSTER NODES.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    /// By its host name, if it announces one, since that is what a certificate has.
    pub host: Host,
    pub ip: Host,
    pub slots: Vec<RangeInclusive<u16>>,
}

/// Reads what `asked` answered to CLUSTER NODES.
pub(super) fn members(nodes: &str, asked: &Host) -> Option<Vec<Member>> {
    let mut members = Vec::new();
    for line in nodes.lines() {
        let [_, address, flags, _, _, _, _, _, slots @ ..] =
            &line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        if flags.split(',').any(|flag| matches!(flag, "handshake" | "noaddr")) {
            continue;
        }
        // A server that has met no other does not know its own address.
        let ip = announced(address.split_once('@')?.0)?;
        let ip = if ip.name.is_empty() { asked.clone() } else { ip };
        let name = address.split(',').nth(1).filter(|name| !name.is_empty()).unwrap_or(&ip.name);
        let host = Host { name: name.to_ascii_lowercase(), port: ip.port };
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok().filter(|last| *last < SLOTS)?)
        };
        // Brackets mark a slot that is on the move.
        let slots =
            slots.iter().filter(|text| !text.starts_with('[')).map(range).collect::<Option<_>>()?;
        members.push(Member { host, ip, slots });
    }
    members.sort_by(|a, b| a.host.cmp(&b.host));
    Some(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot("123456789"), 0x31c3);
        assert_eq!(slot("{user1000}.following"), slot("user1000"));
        assert_eq!(slot("foo{{bar}}zap"), slot("{bar"));
        assert_ne!(slot("foo{}{bar}"), slot("bar"));
    }

    #[test]
    fn every_slot_has_an_own_key() {
        for wanted in 0..SLOTS {
            assert_eq!(
                slot(&String::from_utf8_lossy(&own_key_in("dlock:", "token", wanted))),
                wanted
            );
        }
    }

    #[test]
    fn members_are_read_with_names_ipv6_and_moving_slots() {
        let host = |name: &str, port| Host { name: name.into(), port };
        let nodes = "a ::1:7000@17000,Db.Example myself,master - 0 0 1 connected 0-5 9 [9->-b]\n\
                     b :7001@17001 slave a 0 0 1 connected\n\
                     c :0@0 master,noaddr - 0 0 0 disconnected\n";
        let seed = host("seed", 1);
        let named = Member {
            host: host("db.example", 7000),
            ip: host("::1", 7000),
            slots: vec![0..=5, 9..=9],
        };
        let unnamed = Member { host: seed.clone(), ip: seed.clone(), slots: vec![] };
        assert_eq!(members(nodes, &seed), Some(vec![named, unnamed]));
    }
}
