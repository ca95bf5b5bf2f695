//! A primary with replicas, with and without Sentinel. The group `failover` has the outages.

use anyhow::Result;
use dlock_redis::ErrorKind::{InvalidInput, Unavailable};

use crate::{Admin, LONG, SHORT, connect, expect_error, soon, start, take, until};

#[tokio::test]
async fn a_primary_grants_nothing_while_its_replica_is_away() -> Result<()> {
    let servers = start("redis-replica").await?;
    let (admin, url) = (Admin::of(&servers, 0).await?, servers.url());
    let locks = connect(&url, SHORT).await?;
    let guard = take(&locks, "a").await?;

    servers.kill(1).await?;
    soon("the holder to be told", guard.lost()).await?;
    // A new client must know of the replica, though the server no longer does.
    assert!(admin.ask::<String>(&["INFO", "replication"]).await?.contains("connected_slaves:0"));
    let new = connect(&url, SHORT).await?;
    expect_error(new.mutex("b").try_lock().await, Unavailable, "replicas=0")?;
    take(&connect(&url, &format!("{SHORT}&replicas=0")).await?, "b").await?.unlock().await?;

    servers.restart(1).await?;
    until("the replica", async || Ok(locks.mutex("c").try_lock().await.is_ok())).await
}

#[tokio::test]
async fn a_replica_is_refused_and_has_a_grace_once_promoted() -> Result<()> {
    let servers = start("redis-replica").await?;
    let replica = format!("redis://{}", servers.addresses()[1]);
    let old = connect(&servers.url(), SHORT).await?;
    let long = connect(&servers.url(), LONG).await?;
    // By now the grace of the servers' start is over.
    let guard = take(&old, "a").await?;
    tokio::time::sleep(crate::TTL / 2).await;
    expect_error(connect(&replica, SHORT).await, Unavailable, "read-only")?;

    servers.fail_over().await?;
    expect_error(long.mutex("b").try_lock().await, Unavailable, "")?;
    let new = connect(&replica, SHORT).await?;
    expect_error(new.mutex("b").try_lock().await, Unavailable, "restart_grace")?;
    let next = take(&new, "a").await?;
    assert!(!guard.is_held() && next.token() > guard.token());
    // The grace is served once, not once for each client.
    assert!(connect(&replica, SHORT).await?.mutex("b").try_lock().await?.is_some());
    Ok(())
}

#[tokio::test]
async fn clients_follow_a_sentinel_failover_whose_old_primary_stays_up() -> Result<()> {
    let servers = start("redis-sentinel").await?;
    let url = servers.url();
    expect_error(connect(&url.replace("/dlock", "/other"), SHORT).await, InvalidInput, "No such")?;
    let one = format!("redis+sentinel://{}/dlock", servers.addresses()[3]);
    expect_error(connect(&one, SHORT).await, Unavailable, "list them all")?;

    let (holder, rival) = (connect(&url, SHORT).await?, connect(&url, SHORT).await?);
    let guard = take(&holder, "a").await?;
    let sentinel = Admin::of(&servers, 3).await?;
    let asked = async || Ok(sentinel.run(&["SENTINEL", "FAILOVER", "dlock"]).await.is_ok());
    until("a replica that is fit", asked).await?;
    until("a new primary", async || Ok(servers.leader().await? != 0)).await?;

    let other = take(&rival, "b").await?;
    let primary = Admin::of(&servers, servers.leader().await?).await?;
    assert_eq!(primary.ask::<u8>(&["EXISTS", "dlock:b"]).await?, 1);
    assert!(other.token() > guard.token());
    assert!(rival.mutex("a").try_lock().await?.is_none());
    Ok(guard.unlock().await?)
}

#[tokio::test]
async fn a_promotion_is_seen_after_the_server_has_forgotten_its_old_history() -> Result<()> {
    let servers = start("redis-replica").await?;
    take(&connect(&servers.url(), SHORT).await?, "a").await?.unlock().await?;
    let admin = Admin::of(&servers, 1).await?;
    admin.run(&["CONFIG", "SET", "repl-backlog-ttl", "1"]).await?;
    admin.run(&["REPLICAOF", "NO", "ONE"]).await?;
    let info = async || admin.ask::<String>(&["INFO", "replication"]).await;
    until("it to forget", async || Ok(info().await?.contains("second_repl_offset:-1"))).await?;

    let new = connect(&format!("redis://{}", servers.addresses()[1]), SHORT).await?;
    expect_error(new.mutex("b").try_lock().await, Unavailable, "restart_grace").map(drop)
}
