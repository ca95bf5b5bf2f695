//! What each step costs, as the server counts it.

use anyhow::Result;
use dlock_conformance::proxy::Proxy;
use futures_util::future::try_join_all;
use redis::InfoDict;

use crate::{Admin, LONG, TTL, connect, enqueue, soon, start, until};

/// Without the admin's own: how many scripts ran since the last call, and how many commands in them.
async fn spent(admin: &Admin) -> Result<(u64, u64)> {
    let mut reading = redis::pipe();
    reading.atomic().cmd("INFO").arg("commandstats").cmd("CONFIG").arg("RESETSTAT").ignore();
    let (stats,): (InfoDict,) = reading.query_async(&mut admin.0.clone()).await?;
    let (mut scripts, mut commands) = (0, 0);
    for name in stats.keys() {
        let line: String = stats.get(name).unwrap_or_default();
        let calls: u64 = line.split(['=', ',']).nth(1).unwrap_or_default().parse()?;
        match name.trim_start_matches("cmdstat_") {
            "evalsha" => scripts += calls,
            "info" | "multi" | "exec" | "config|resetstat" => {}
            _ => commands += calls,
        }
    }
    Ok((scripts, commands))
}

#[tokio::test]
async fn an_uncontended_lock_and_unlock_are_one_round_trip_each() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, proxy) = (Admin::of(&servers, 0).await?, Proxy::start(&servers.addresses())?);
    let locks = connect(&servers.url_via(proxy.addresses()), LONG).await?;
    let before = proxy.counts().requests;
    spent(&admin).await?;
    let guard = locks.mutex("a").lock().await?;
    assert_eq!((spent(&admin).await?, proxy.counts().requests - before), ((1, 6), 1));
    guard.unlock().await?;
    assert_eq!((spent(&admin).await?, proxy.counts().requests - before), ((1, 1), 2));
    Ok(())
}

#[tokio::test]
async fn a_hand_off_is_one_request_however_many_wait() -> Result<()> {
    let servers = start("redis").await?;
    let admin = Admin::of(&servers, 0).await?;
    let holder = connect(&servers.url(), "restart_grace=0&ttl=1h").await?;
    let others = connect(&servers.url(), "restart_grace=0&ttl=1h").await?;
    let mut costs = Vec::new();
    for waiters in [10, 1000] {
        let name = waiters.to_string();
        let guard = holder.mutex(&name).lock().await?;
        let next = enqueue(&others, &name, 2).await?;
        for mutex in (1..waiters).map(|_| others.mutex(&name)) {
            tokio::spawn(async move { mutex.lock().await });
        }
        until("the waiters", async || Ok(others.status(&name).await?.len() == waiters + 1)).await?;
        spent(&admin).await?;
        guard.unlock().await?;
        let next = soon("the hand-off", next).await???;
        costs.push((spent(&admin).await?, next));
    }
    assert_eq!(costs[0].0, costs[1].0);
    assert_eq!(costs[0].0.0, 1);
    Ok(())
}

#[tokio::test]
async fn a_renewal_round_takes_a_request_for_256_claims() -> Result<()> {
    let servers = start("redis").await?;
    let admin = Admin::of(&servers, 0).await?;
    let locks = connect(&servers.url(), "restart_grace=0&ttl=8s").await?;
    let mutexes: Vec<_> = (0..1000).map(|name| locks.mutex(name.to_string())).collect();
    let guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;
    spent(&admin).await?;
    tokio::time::sleep(TTL * 3 / 2).await;
    // One or two rounds, of two commands for each claim.
    let (scripts, commands) = spent(&admin).await?;
    assert!(
        (4..=8).contains(&scripts) && (2000..=4000).contains(&commands),
        "{scripts} {commands}"
    );
    assert!(guards.iter().all(|guard| guard.is_held()));
    Ok(())
}
