//! The stored format, and the keys of other clients.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};

use crate::{Admin, LONG, connect, enqueue, soon, start, until};

type Hash = BTreeMap<String, String>;

#[tokio::test]
async fn a_lock_is_one_hash_that_goes_with_its_last_claim() -> Result<()> {
    let servers = start("redis").await?;
    let admin = Admin::of(&servers, 0).await?;
    let locks = connect(&servers.url(), &format!("{LONG}&label=night%20job")).await?;

    let guard = locks.mutex("a").lock().await?;
    let (token, first) = (guard.token(), locks.status("a").await?.remove(0).id);
    let lone: Hash = admin.ask(&["HGETALL", "dlock:a"]).await?;
    assert_eq!(Vec::from_iter(lone.keys()), [&first]);
    let record = lone[&first].strip_prefix(&format!("{token} 0 ")).context("no token")?;
    assert!(record.starts_with("dlock1 x ") && record.ends_with(" night job"), "{record}");
    assert!((45_000..=60_000).contains(&admin.ask::<i64>(&["PTTL", "dlock:a"]).await?));
    let ends: u64 = admin.ask(&["PEXPIRETIME", "dlock:a"]).await?;

    let waiter = enqueue(&locks, "a", 2).await?;
    let second = locks.status("a").await?.remove(1).id;
    let queue: Hash = admin.ask(&["HGETALL", "dlock:a"]).await?;
    assert_eq!(queue.len(), 4);
    assert_eq!(queue["dlock1"], format!("1 1 1 1 {ends} {token} x - {first}"));
    assert_eq!(queue[&format!("@{first}")], format!("{ends} {token} 0 0 {record}"));
    assert!(queue[&format!("@{second}")].contains(" 0 0 0 dlock1 x "));
    assert_eq!(queue["#1"], second);

    guard.unlock().await?;
    soon("the waiter", waiter).await???.unlock().await?;
    let keys: Vec<Vec<u8>> = admin.ask(&["KEYS", "*"]).await?;
    assert_eq!(keys, [b"dlock:\xfftoken"]);
    assert!(admin.ask::<i64>(&[&b"PTTL"[..], &keys[0]]).await? > 0);
    Ok(())
}

#[tokio::test]
async fn cancelled_waits_leave_a_bounded_number_of_fields() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, locks) = (Admin::of(&servers, 0).await?, connect(&servers.url(), LONG).await?);
    let guard = locks.mutex("a").lock().await?;
    let first = enqueue(&locks, "a", 2).await?;
    for _ in 0..200 {
        assert!(locks.mutex("a").try_lock_for(Duration::from_millis(2)).await?.is_none());
    }
    until("the withdrawals", async || Ok(locks.status("a").await?.len() == 2)).await?;
    let last = enqueue(&locks, "a", 3).await?;
    assert!(admin.ask::<usize>(&["HLEN", "dlock:a"]).await? < 30);

    guard.unlock().await?;
    soon("the first waiter", first).await???.unlock().await?;
    Ok(soon("the last waiter", last).await???.unlock().await?)
}

#[tokio::test]
async fn tokens_rise_when_the_clock_is_behind_the_last() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, locks) = (Admin::of(&servers, 0).await?, connect(&servers.url(), LONG).await?);
    // As if the clock had stepped back by an hour since this token.
    let last = locks.mutex("a").lock().await?.token().get() + 3_600_000_000;
    admin.run(&[&b"SET"[..], b"dlock:\xfftoken", last.to_string().as_bytes()]).await?;
    assert_eq!(locks.mutex("a").lock().await?.token().get(), last + 1);
    assert_eq!(locks.mutex("a").lock().await?.token().get(), last + 2);
    assert!(admin.ask::<i64>(&[&b"PTTL"[..], b"dlock:\xfftoken"]).await? > 3_600_000);
    Ok(())
}

#[tokio::test]
async fn a_strangers_key_holds_the_lock_and_is_left_alone() -> Result<()> {
    let servers = start("redis").await?;
    let (admin, locks) = (Admin::of(&servers, 0).await?, connect(&servers.url(), LONG).await?);
    let mutex = locks.mutex("a");
    for (write, id) in [
        (&["SET", "dlock:a", "se cret"][..], "se?cret"),
        (&["HSET", "dlock:a", "5f0c-77:1", "1"], "5f0c-77:1"),
        (&["HSET", "dlock:a", "dlock1", "1"], "dlock1"),
        (&["RPUSH", "dlock:a", "item"], "list"),
    ] {
        admin.run(write).await?;
        let before: Vec<u8> = admin.ask(&["DUMP", "dlock:a"]).await?;
        assert!(mutex.try_lock().await?.is_none());
        assert!(mutex.try_lock_for(Duration::from_millis(50)).await?.is_none());
        let [entry] = &locks.status("a").await?[..] else { panic!("not one entry") };
        assert_eq!((&*entry.id, entry.held, &entry.holder), (id, true, &None));
        assert_eq!(admin.ask::<Vec<u8>>(&["DUMP", "dlock:a"]).await?, before);
        assert_eq!(admin.ask::<i64>(&["PTTL", "dlock:a"]).await?, -1);

        let (guard, freed) = tokio::join!(soon("the lock", mutex.lock()), locks.force_revoke("a"));
        assert_eq!(freed?.len(), 1);
        guard??.unlock().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_release_wakes_redissons_waiters_if_asked_to() -> Result<()> {
    let servers = start("redis").await?;
    let mut listener = redis::Client::open(servers.url())?.get_async_pubsub().await?;
    listener.psubscribe("redisson_lock__channel:*").await?;
    connect(&servers.url(), LONG).await?.mutex("unasked").lock().await?.unlock().await?;

    let locks = connect(&servers.url(), &format!("{LONG}&wake_redisson=true")).await?;
    locks.mutex("a").lock().await?.unlock().await?;
    let guard = locks.mutex("{b}").lock().await?;
    assert!(locks.mutex("{b}").try_lock().await?.is_none());
    guard.unlock().await?;
    for channel in ["redisson_lock__channel:{dlock:a}", "redisson_lock__channel:dlock:{b}"] {
        let message = soon(channel, listener.on_message().next()).await?.context("closed")?;
        assert_eq!((message.get_channel_name(), message.get_payload_bytes()), (channel, &b"0"[..]));
    }
    Ok(())
}

#[tokio::test]
async fn a_prefix_stays_text_in_a_list() -> Result<()> {
    let servers = start("redis").await?;
    let locks = connect(&servers.url(), LONG).await?;
    let _guards = locks.lock_all(["é*a", "éba", "[é]", "\\"]).await?;
    for (prefix, count) in [("", 4), ("é", 2), ("é*", 1), ("[", 1), ("\\", 1), ("?", 0)] {
        assert_eq!(locks.list(prefix).try_collect::<Vec<_>>().await?.len(), count, "{prefix}");
    }
    Ok(())
}
