//! What it costs one client to hold many locks, and to wait for long.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::link::Link;

/// The variable that makes the program a holder. It has the count, a space and the URL.
pub const HOLDER: &str = "DLOCK_BENCH_HOLDER";

#[derive(Debug, Deserialize, Serialize)]
pub struct Holding {
    pub locks: usize,
    pub lost: usize,
    pub percent_of_core: f64,
    pub bytes_per_lock: usize,
    /// How long listing them took.
    pub list_seconds: f64,
}

/// Holds in a new process, whose memory no earlier run has grown.
pub async fn measure(url: &str, locks: usize) -> Result<Holding> {
    let mut holder = tokio::process::Command::new(std::env::current_exe()?);
    holder.env(HOLDER, format!("{locks} {url}")).stderr(Stdio::inherit()).kill_on_drop(true);
    let output = holder.stdout(Stdio::piped()).spawn()?.wait_with_output().await?;
    ensure!(output.status.success(), "the holder of {locks} locks failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Holds the locks for 3 T, lists them, and prints a [`Holding`].
pub async fn hold(order: &str) -> Result<()> {
    let (count, url) = order.split_once(' ').context("no URL")?;
    let (count, locks): (usize, _) = (count.parse()?, dlock_any::connect(url).await?);
    let resident =
        || memory_stats::memory_stats().context("no memory figures").map(|m| m.physical_mem);
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));

    let (run, before) = (std::process::id(), resident()?);
    let take = async |number| locks.mutex(format!("bench:{run}:{number}")).lock().await;
    let guards: Vec<_> =
        stream::iter(0..count).map(take).buffer_unordered(256).try_collect().await?;
    let (start, cpu_before) = (Instant::now(), cpu()?);
    tokio::time::sleep(locks.ttl() * 3).await;
    let percent_of_core = (cpu()? - cpu_before).div_duration_f64(start.elapsed()) * 100.0;
    let bytes_per_lock = resident()?.saturating_sub(before) / count;

    let start = Instant::now();
    let listed: HashSet<_> =
        locks.list(&format!("bench:{run}:")).map_ok(|lock| lock.name).try_collect().await?;
    let list_seconds = start.elapsed().as_secs_f64();
    let lost = guards.iter().filter(|guard| !guard.is_held()).count();
    ensure!(listed.len() >= count - lost, "only {} of {count} locks are listed", listed.len());
    let holding = Holding { locks: count, lost, percent_of_core, bytes_per_lock, list_seconds };
    println!("{}", serde_json::to_string(&holding)?);
    drop(guards);
    Ok(locks.close().await?)
}

/// The requests per renewal round from a client whose waiters all stand behind another's lock.
pub async fn idle(url: &str, waiters: usize) -> Result<f64> {
    let name = format!("bench:idle:{}:{waiters}", std::process::id());
    let (holder, link) = (dlock_any::connect(url).await?, Link::open(url, Duration::ZERO).await?);
    let guard = holder.mutex(&name).lock().await?;
    let locks = dlock_any::connect(&link.url).await?;
    let (mutex, round) = (locks.mutex(&name), locks.ttl() / 4);
    let count = async {
        tokio::time::sleep(round / 2).await;
        let before = link.requests();
        tokio::time::sleep(round * 2).await;
        (link.requests() - before) as f64 / 2.0
    };
    let requests = tokio::select! {
        ended = try_join_all((0..waiters).map(|_| mutex.lock())) => bail!("a wait ended: {ended:?}"),
        requests = count => requests,
    };
    drop(guard);
    tokio::try_join!(locks.close(), holder.close())?;
    Ok(requests)
}
