//! A process that contends for the locks and writes to the store under them.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use dlock_core::{ErrorKind, Feature, Guard, Locks};
use fastrand::Rng;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::history::{Hold, Mode, PERMITS};
use super::store::{Call, Wire};
use crate::harness::{Parent, Role, role};

/// Each name, with the mode that most of its claims have if the backend has that feature.
pub(super) const NAMES: [(&str, Option<(Mode, Feature)>); 3] = [
    ("mutex", None),
    ("rw-lock", Some((Mode::Shared, Feature::Shared))),
    ("semaphore", Some((Mode::Permit, Feature::Permits))),
];

/// In milliseconds. They pace a run at about 30 grants a second, so that many fit on one machine.
const REST: std::ops::Range<u64> = 0..800;
const WORK: std::ops::Range<u64> = 0..60;

/// How often a holder reports its validity.
const LOOK: Duration = Duration::from_millis(100);

/// What a worker is to do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Orders {
    pub url: String,
    pub prefix: String,
    pub client: usize,
    pub store: SocketAddr,
    pub seed: u64,
    /// In a control run it takes only mutexes, and never heeds a loss.
    pub control: bool,
}

pub(crate) const WORKER: Role = role!(work);

async fn work(mut parent: Parent) -> Result<()> {
    let orders: Orders = parent.arguments()?;
    let client = loop {
        match parent.connect(&orders.url).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => sleep(LOOK).await,
            connected => break connected?,
        }
    };
    orders.follow(&client).await?;
    // The client stays open, so that closing it cannot sweep up a claim that it had left behind.
    parent.line().await.map(drop)
}

impl Orders {
    /// Contends until the store says stop.
    async fn follow(&self, locks: &Locks) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        // A task for each name keeps the others busy while one is blocked. One more makes tasks of
        // one client compete.
        let tasks =
            (0..NAMES.len()).map(|name| name..name + 1).chain(std::iter::once(0..NAMES.len()));
        try_join_all(tasks.map(|names| self.contend(locks, names, rng.fork()))).await.map(drop)
    }

    async fn contend(
        &self,
        locks: &Locks,
        names: std::ops::Range<usize>,
        mut rng: Rng,
    ) -> Result<()> {
        let mut wire = Wire::dial(self.store).await?;
        while !wire.call(Call::Next).await?.stop {
            let (name, sharing) = NAMES[rng.usize(names.clone())];
            let name = format!("{}{name}", self.prefix);
            let shares = !self.control && rng.u8(..4) > 0;
            let mode = match sharing {
                Some((mode, feature)) if shares && locks.profile().lacks(feature).is_none() => mode,
                _ => Mode::Exclusive,
            };
            let outcome = match acquire(locks, &name, mode, &mut rng).await {
                Ok(Some(guard)) => {
                    self.append(&mut wire, &guard, mode, &mut rng).await?;
                    if rng.bool() { guard.unlock().await } else { Ok(()) }
                }
                other => other.map(drop),
            };
            if let Err(error) = outcome
                && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost)
            {
                let detail = format!("client {} got {error:?} on {name}", self.client);
                wire.call(Call::Failed(detail)).await?;
            }
            sleep(Duration::from_millis(rng.u64(REST))).await;
        }
        Ok(())
    }

    /// Reads the log, takes a while, and writes it back one entry longer.
    async fn append(
        &self,
        wire: &mut Wire,
        guard: &Guard,
        mode: Mode,
        rng: &mut Rng,
    ) -> Result<()> {
        let Some(mut hold) = Hold::begin(self.client, mode, guard) else { return Ok(()) };
        // As if it were frozen between its last check and its write: only the token can stop it.
        let heedless = self.control || rng.bool();
        let read = wire.call(Call::Begin(hold.clone())).await?;
        let end = Instant::now() + read.linger + Duration::from_millis(rng.u64(WORK));
        while end > Instant::now() + LOOK && (hold.look(guard) || heedless) {
            wire.call(Call::Update(hold.clone())).await?;
            sleep(LOOK).await;
        }
        if heedless || guard.is_held() {
            tokio::time::sleep_until(end).await;
        }
        if let Some(length) = read.length.filter(|_| heedless || guard.is_held()) {
            wire.call(Call::Write(length + 1)).await?;
        }
        hold.end(guard);
        wire.call(Call::Update(hold)).await.map(drop)
    }
}

/// Waits, tries once, waits for a time, or starts to wait and drops the call.
async fn acquire(
    locks: &Locks,
    name: &str,
    mode: Mode,
    rng: &mut Rng,
) -> dlock_core::Result<Option<Guard>> {
    let (lock, semaphore) = (locks.rw_lock(name), locks.semaphore(name, PERMITS));
    let wait = async {
        match mode {
            Mode::Exclusive => lock.write().await,
            Mode::Shared => lock.read().await,
            Mode::Permit => semaphore.acquire().await,
        }
    };
    let patience = match rng.u8(..8) {
        0 => Duration::ZERO,
        1 => Duration::from_millis(rng.u64(..100)),
        2 => return timeout(Duration::from_millis(rng.u64(..5)), wait).await.ok().transpose(),
        _ => return wait.await.map(Some),
    };
    match mode {
        Mode::Exclusive => lock.try_write_for(patience).await,
        Mode::Shared => lock.try_read_for(patience).await,
        Mode::Permit => semaphore.try_acquire_for(patience).await,
    }
}
