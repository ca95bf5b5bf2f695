//! Everything that is timed, behind one interface.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use dlock_any::Locks;

use crate::peers::Peer;
use crate::workload::Section;

/// One task's way to lock.
#[async_trait]
pub trait Locker: Send {
    /// One operation: locks the name, runs the section and unlocks.
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()>;

    /// Leaves nothing on the server for the next contestant to meet.
    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Which of dlock's calls is timed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Mutex,
    MutexDrop,
    Read,
    Permit,
    LockAll,
    Campaign,
    HoldAtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contestant {
    Dlock(Call),
    Peer(Peer),
}

impl Contestant {
    /// Opens one client, and gives a locker for each of its tasks.
    pub async fn client(self, url: &str, tasks: usize) -> Result<Vec<Box<dyn Locker>>> {
        match self {
            Self::Dlock(call) => {
                let locks = dlock_any::connect(url).await?;
                // Outlasts a restart grace, and makes whatever a server needs on first use.
                locks.mutex("bench:ready").lock().await?.unlock().await?;
                Ok((0..tasks).map(|_| Box::new(Dlock(locks.clone(), call)) as _).collect())
            }
            Self::Peer(peer) => peer.client(url, tasks).await,
        }
    }

    /// How many may hold one name at once.
    pub fn capacity(self) -> usize {
        match self {
            Self::Dlock(Call::Read) => usize::MAX,
            Self::Dlock(Call::Permit) => PERMITS as usize,
            _ => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Dlock(Call::Mutex | Call::MutexDrop) => "dlock",
            Self::Dlock(Call::Read) => "read",
            Self::Dlock(Call::Permit) => "permit",
            Self::Dlock(Call::LockAll) => "lock_all",
            Self::Dlock(Call::Campaign) => "campaign",
            Self::Dlock(Call::HoldAtLeast) => "hold_at_least",
            Self::Peer(peer) => peer.name(),
        }
    }
}

const PERMITS: u32 = 4;

struct Dlock(Locks, Call);

#[async_trait]
impl Locker for Dlock {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        let Self(locks, call) = self;
        let guard = match call {
            Call::Mutex | Call::MutexDrop => locks.mutex(name).lock().await?,
            Call::Read => locks.rw_lock(name).read().await?,
            Call::Permit => locks.semaphore(name, PERMITS).acquire().await?,
            Call::Campaign => locks.election(name).campaign("candidate").await?,
            Call::HoldAtLeast => {
                locks.mutex(name).hold_at_least(Duration::from_millis(1)).lock().await?
            }
            Call::LockAll => {
                let guards = locks.lock_all([name, &format!("{name}:2")]).await?;
                section.run().await?;
                return Ok(guards.unlock().await?);
            }
        };
        section.run().await?;
        if *call != Call::MutexDrop {
            guard.unlock().await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(self.0.close().await?)
    }
}
