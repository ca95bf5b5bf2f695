//! What each operation costs, as the server counts it.

use std::time::Duration;

use anyhow::{Context, Result};
use dlock_conformance::server::Servers;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

use crate::{LONG, ask, connect, enqueue, eventually, soon, start};

/// The requests so far on the connections that are open.
async fn requests(servers: &Servers) -> Result<usize> {
    let connections = ask(servers, 0, "cons").await?;
    let counts = connections.lines().filter(|line| line.contains("sid=")).map(|line| {
        let count = line.split(',').find_map(|field| field.strip_prefix("recved="));
        Ok(count.context("a connection has no count")?.parse::<usize>()?)
    });
    counts.sum()
}

async fn watches(servers: &Servers, count: usize) -> Result<()> {
    let total = format!("Total watches:{count}\n");
    eventually(&total, async || Ok(ask(servers, 0, "wchs").await?.contains(&total))).await
}

#[tokio::test]
async fn a_lock_or_unlock_is_one_request_and_the_next_holder_sends_none() -> Result<()> {
    let servers = start().await?;
    let locks = connect(&servers, LONG).await?;
    locks.mutex("makes the root").lock().await?.unlock().await?;

    let mut seen = requests(&servers).await?;
    let mut since = async || {
        let now = requests(&servers).await?;
        anyhow::Ok(now - std::mem::replace(&mut seen, now))
    };
    for name in ["new", "new", "another"] {
        let guard = locks.mutex(name).lock().await?;
        assert_eq!(since().await?, 1, "to lock");
        guard.unlock().await?;
        assert_eq!(since().await?, 1, "to unlock");
    }

    drop(locks.mutex("new").lock().await?);
    let guard = locks.mutex("new").lock().await?;
    assert_eq!(since().await?, 2, "a drop travels with the next lock");
    guard.unlock().await?;
    since().await?;

    let mutexes: Vec<_> = (0..64).map(|name| locks.mutex(name.to_string())).collect();
    let guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;
    try_join_all(guards.into_iter().map(|guard| guard.unlock())).await?;
    assert_eq!(since().await?, 2, "for 64 names at once");

    let other = connect(&servers, LONG).await?;
    let mut holder = locks.mutex("hot").lock().await?;
    // The first holder made the container, and tries in vain to delete it.
    for (next, cost) in [(&other, 2), (&locks, 1), (&other, 1)] {
        let waiter = enqueue(next, "hot").await?;
        // The waiter watches the holder and itself. A holder that waited still watches itself.
        watches(&servers, if cost == 2 { 2 } else { 3 }).await?;
        since().await?;
        holder.unlock().await?;
        holder = soon("the hand-off", waiter).await???;
        assert_eq!(since().await?, cost, "for a hand-off");
    }
    holder.unlock().await?;
    watches(&servers, 0).await
}

#[tokio::test]
async fn a_long_queue_drains_at_a_fixed_cost_per_hand_off() -> Result<()> {
    const WAITERS: usize = 200;
    let servers = start().await?;
    let clients = try_join_all((0..8).map(|_| connect(&servers, LONG))).await?;
    let holder = clients[0].mutex("deep").lock().await?;
    let mutexes = clients.iter().cycle().take(WAITERS).map(|client| client.mutex("deep"));
    let wait = |mutex: dlock_zk::Mutex| tokio::spawn(async move { mutex.lock().await });
    let mut waiters: FuturesUnordered<_> = mutexes.map(wait).collect();
    eventually("the queue", async || Ok(clients[0].status("deep").await?.len() > WAITERS)).await?;

    let (before, mut token) = (requests(&servers).await?, holder.token());
    holder.unlock().await?;
    while let Some(guard) = soon("a hand-off", waiters.next()).await? {
        let guard = guard??;
        assert!(std::mem::replace(&mut token, guard.token()) < guard.token());
        guard.unlock().await?;
    }
    // A delete, three watches, and a read about the others ahead.
    let spent = requests(&servers).await? - before;
    assert!(spent <= 6 * WAITERS, "{spent} requests");
    watches(&servers, 0).await
}

#[tokio::test]
async fn a_renewal_round_takes_a_request_per_50_claims_and_two() -> Result<()> {
    const CLAIMS: usize = 1000;
    let servers = start().await?;
    let locks = connect(&servers, "4s").await?;
    let mutexes: Vec<_> = (0..CLAIMS).map(|name| locks.mutex(name.to_string())).collect();
    let guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;

    let (began, before) = (Instant::now(), requests(&servers).await?);
    sleep(Duration::from_secs(4)).await;
    let spent = requests(&servers).await? - before;
    let rounds = began.elapsed().as_secs() as usize + 1;
    assert!(spent <= rounds * (CLAIMS / 50 + 2), "{spent} requests in {rounds} rounds");
    assert!(guards.iter().all(|guard| guard.is_held()));
    Ok(())
}
