//! What is compared with what, and the ratio that each comparison should reach.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Serialize;

use crate::contestant::{Call, Contestant};
use crate::peers::Peer;
use crate::workload::{Names, Workload};

const MILLISECOND: Duration = Duration::from_millis(1);
const SOLO: Workload = Workload::new("solo", 1, 1, Names::One);
const HOT: Workload = Workload { hold: MILLISECOND, ..Workload::new("hot", 8, 1, Names::One) };

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    Redis,
    Redlock,
    Mysql,
    Etcd,
    Zk,
}

/// One workload, with everything that takes turns at it.
pub struct Race {
    pub workload: Workload,
    /// dlock's mutex comes first.
    pub contestants: Vec<Contestant>,
    /// The peer to beat, and by how many times.
    pub target: Option<(&'static str, f64)>,
}

impl Server {
    pub fn of(url: &str) -> Result<Self> {
        let url = dlock_core::backend::Url::parse(url)?;
        match Self::from_str(url.scheme(), true) {
            Ok(server) => Ok(server),
            Err(_) => {
                bail!("the peers take only redis://, redlock://, mysql://, etcd:// and zk://")
            }
        }
    }

    /// The name of its test set-up.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The peers, the one to beat first, and the targets for solo, solo-drop, spread, hot and crowd.
    fn field(self) -> (&'static [Peer], [f64; 5]) {
        use Peer::*;
        match self {
            Self::Redis => (&[Rslock(2), Rslock(200), DistributedLock], [0.9, 1.5, 1.2, 5.0, 2.0]),
            Self::Redlock => (&[Rslock(2), Rslock(200)], [0.9, 1.5, 2.0, 1.5, 1.0]),
            Self::Mysql => {
                (&[InsertDelete(1), InsertDelete(10), GetLock], [0.9, 1.5, 2.0, 4.0, 2.5])
            }
            Self::Etcd => (&[Etcd], [1.0, 1.5, 3.0, 6.0, 2.5]),
            Self::Zk => (&[ZooKeeper], [1.0, 1.5, 2.0, 1.7, 2.0]),
        }
    }

    pub fn races(self) -> Vec<Race> {
        let (peers, [solo, solo_drop, spread, hot, crowd]) = self.field();
        let against_peers = |workload: Workload, call, ratio| {
            let mut peers = peers.to_vec();
            if !workload.is_contended() {
                peers.dedup_by_key(|peer| peer.name());
            }
            let target = Some((peers[0].name(), ratio));
            let contestants = peers.into_iter().map(Contestant::Peer);
            Race {
                workload,
                contestants: [Contestant::Dlock(call)].into_iter().chain(contestants).collect(),
                target,
            }
        };
        let alone = |workload, calls: &[Call]| {
            let offered =
                calls.iter().filter(|&&call| (self, call) != (Self::Redlock, Call::Permit));
            Race {
                workload,
                contestants: offered.copied().map(Contestant::Dlock).collect(),
                target: None,
            }
        };
        use Call::*;
        let calls = [Mutex, Read, Permit, LockAll, Campaign, HoldAtLeast];
        let mut races = vec![
            against_peers(SOLO, Mutex, solo),
            against_peers(Workload { name: "solo-drop", ..SOLO }, MutexDrop, solo_drop),
            against_peers(Workload::new("spread", 1, 64, Names::PerTask), Mutex, spread),
            against_peers(HOT, Mutex, hot),
            against_peers(Workload::new("crowd", 4, 16, Names::One), Mutex, crowd),
            against_peers(Workload::new("spread-fresh", 1, 64, Names::Fresh), Mutex, 0.9),
            against_peers(Workload { name: "solo-far", delay: MILLISECOND, ..SOLO }, Mutex, 0.9),
            against_peers(Workload { name: "hot-far", delay: MILLISECOND, ..HOT }, Mutex, 0.9),
            alone(Workload { name: "calls-1", ..SOLO }, &calls[..3]),
            alone(Workload::new("calls-2", 2, 1, Names::One), &calls),
            alone(Workload::new("calls-200", 4, 50, Names::One), &calls),
            alone(Workload::new("waiters-10", 10, 1, Names::One), &[Mutex]),
            alone(Workload::new("waiters-1000", 10, 100, Names::One), &[Mutex]),
        ];
        races[0].contestants.push(Contestant::Peer(Peer::Floor));
        races
    }
}
