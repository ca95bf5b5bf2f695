//! Servers and URLs that cannot keep locks. None may read as "busy".

use anyhow::Result;
use dlock_redis::ErrorKind::{Denied, InvalidInput, Unavailable};
use tokio::time::sleep;

use crate::{Admin, LONG, SHORT, TTL, connect, enqueue, expect_error, soon, start, take};

#[tokio::test]
async fn a_url_that_cannot_work_is_refused_with_its_cause() -> Result<()> {
    let servers = start("redis").await?;
    let at = servers.addresses()[0];
    let port = at.port();
    for (url, cause) in [
        (format!("redis://{at},{at}"), "takes one host"),
        (format!("redis://{at}/first"), "the database is a number"),
        (format!("redis://{at}/99"), "DB index"),
        (format!("redis://{at}?ttl=11s"), "restart_grace=11s"),
        (format!("redis://{at}?nat={at}={at}"), "nat is for"),
        (format!("redis+sentinel://{at}"), "name the service"),
        (format!("redis+cluster://{at}?nat={at}"), "nat is a list"),
        (format!("redis+cluster://{at}/1"), "only database 0"),
        (format!("redis+cluster://{at}?prefix=a{{"), "whole hash tag"),
        (format!("redis+cluster://{at}?replicas=1"), "only for redis://"),
        (format!("redis+cluster://{at}"), "cluster support disabled"),
        (format!("redlock://{at},localhost:{port}"), "at least 3"),
        (format!("redlock://{at},localhost:{port},{at}"), "listed twice"),
    ] {
        expect_error(dlock_redis::connect(&url).await, InvalidInput, cause)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_evicts_is_refused_unless_allowed() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, url) = (Admin::of(&servers, 0).await?, servers.url());
    admin.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await?;
    connect(&url, LONG).await?;
    admin.run(&["CONFIG", "SET", "maxmemory", "64mb"]).await?;
    expect_error(connect(&url, LONG).await, InvalidInput, "maxmemory-policy to noeviction")?;
    connect(&url, "allow_eviction=true").await?;
    Ok(())
}

#[tokio::test]
async fn a_full_server_refuses_new_claims_and_keeps_the_others() -> Result<()> {
    let servers = start("redis").await?;
    let admin = Admin::of(&servers, 0).await?;
    let locks = connect(&servers.url(), "restart_grace=0&ttl=2s").await?;
    let (lone, contested) = (take(&locks, "a").await?, take(&locks, "b").await?);
    let waiter = enqueue(&locks, "b", 2).await?;

    admin.run(&["CONFIG", "SET", "maxmemory", "1"]).await?;
    expect_error(locks.mutex("c").try_lock().await, Unavailable, "OOM")?;
    sleep(TTL * 5 / 4).await;
    lone.unlock().await?;
    contested.unlock().await?;
    Ok(soon("the waiter", waiter).await???.unlock().await?)
}

#[tokio::test]
async fn a_missing_right_is_denied_before_anything_is_written() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, url) = (Admin::of(&servers, 0).await?, servers.url());
    let locks = connect(&url, LONG).await?;
    admin.run(&["ACL", "SETUSER", "default", "-hset"]).await?;
    expect_error(locks.mutex("a").lock().await, Denied, "")?;
    admin.run(&["ACL", "SETUSER", "default", "+hset", "-pexpire"]).await?;
    expect_error(connect(&url, LONG).await, Denied, "PEXPIRE")?;
    locks.close().await?;
    admin.run(&["ACL", "SETUSER", "default", "+pexpire", "resetchannels", "&dlock:0"]).await?;
    expect_error(connect(&url, LONG).await, Denied, "channel")?;
    assert_eq!(admin.ask::<u8>(&["EXISTS", "dlock:a"]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_flushed_script_cache_costs_no_lock() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, locks) = (Admin::of(&servers, 0).await?, connect(&servers.url(), LONG).await?);
    let guard = locks.mutex("a").lock().await?;
    admin.run(&["SCRIPT", "FLUSH"]).await?;
    assert!(locks.mutex("a").try_lock().await?.is_none());
    Ok(guard.unlock().await?)
}

#[tokio::test]
async fn an_old_snapshot_grants_nothing_within_the_grace_and_tokens_rise() -> Result<()> {
    let servers = start("redis").await?;
    let (old, new) = (connect(&servers.url(), SHORT).await?, connect(&servers.url(), SHORT).await?);
    take(&old, "a").await?.unlock().await?;
    Admin::of(&servers, 0).await?.run("SAVE").await?;
    let forgotten = take(&old, "a").await?;

    servers.restart(0).await?;
    expect_error(new.mutex("a").try_lock().await, Unavailable, "restart_grace")?;
    let guard = take(&new, "a").await?;
    assert!(!forgotten.is_held() && guard.token() > forgotten.token());
    Ok(())
}
