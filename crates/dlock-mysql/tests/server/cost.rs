//! Round trips and connections, counted on the wire.

use std::time::Duration;

use anyhow::{Result, ensure};
use dlock_conformance::proxy::Proxy;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{Db, LONG, enqueue, granted, start_lock, until};

crate::tests![
    a_lock_and_an_unlock_take_one_round_trip_each,
    only_the_first_busy_lock_in_a_row_costs_another_read,
    readers_that_enter_together_share_a_round_trip_and_leave_apart,
    a_hand_off_takes_four_round_trips_and_disturbs_nobody_else,
    a_hand_off_reads_only_the_front_of_a_long_queue,
    many_rings_at_once_do_not_stall_the_server,
    waiting_for_many_names_takes_few_connections,
    a_renewal_round_takes_one_request_for_each_batch,
];

async fn a_lock_and_an_unlock_take_one_round_trip_each(db: &Db) -> Result<()> {
    let (locks, proxy) = db.proxied(LONG).await?;
    let start = proxy.counts().requests;
    let guard = locks.mutex("a").lock().await?;
    assert_eq!(proxy.counts().requests - start, 1);
    guard.unlock().await?;
    assert_eq!(proxy.counts().requests - start, 2);
    locks.rw_lock("a").read().await?.unlock().await?;
    locks.semaphore("a", 3).acquire().await?.unlock().await?;
    assert_eq!(proxy.counts().requests - start, 6);
    Ok(locks.close().await?)
}

async fn only_the_first_busy_lock_in_a_row_costs_another_read(db: &Db) -> Result<()> {
    let (holder, (locks, proxy)) = (db.client(LONG).await?, db.proxied(LONG).await?);
    let _guard = holder.rw_lock("a").read().await?;
    let mut guards = Vec::new();
    for expected in [2, 1, 1] {
        let start = proxy.counts().requests;
        guards.push(locks.rw_lock("a").read().await?);
        assert_eq!(proxy.counts().requests - start, expected);
    }
    drop((guards, _guard));
    Ok(tokio::try_join!(locks.close(), holder.close()).map(drop)?)
}

async fn readers_that_enter_together_share_a_round_trip_and_leave_apart(db: &Db) -> Result<()> {
    // On a runtime of one thread, the client sees all three calls at once.
    let proxy = Proxy::start(&db.0.addresses())?;
    let url = format!("{}?{LONG}", db.0.url_via(proxy.addresses()));
    let steps = async move {
        let locks = dlock_mysql::connect(&url).await?;
        let (lock, start) = (locks.rw_lock("a"), proxy.counts().requests);
        let (first, second, third) = tokio::try_join!(lock.read(), lock.read(), lock.read())?;
        assert_eq!(proxy.counts().requests - start, 1);
        assert!(first.token() < second.token() && second.token() < third.token());
        first.unlock().await?;
        third.unlock().await?;
        assert!(lock.try_write().await?.is_none());
        second.unlock().await?;
        Ok(locks.close().await?)
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    tokio::task::spawn_blocking(move || runtime.enable_all().build()?.block_on(steps)).await?
}

async fn a_hand_off_takes_four_round_trips_and_disturbs_nobody_else(db: &Db) -> Result<()> {
    let (clients, proxies): (Vec<_>, Vec<_>) =
        try_join_all((0..3).map(|_| db.proxied(LONG))).await?.into_iter().unzip();
    let mut plain = db.plain().await?;
    // The holder has waited itself, so it knows that there is a queue.
    let first = clients[0].mutex("a").lock().await?;
    let mut waiters = Vec::new();
    for client in &clients {
        waiters.push(enqueue(client, "a").await?);
    }
    first.unlock().await?;
    let holder = granted(waiters.remove(0)).await?;
    plain.await_listeners(3).await?;

    let requests = || proxies.iter().map(|proxy| proxy.counts().requests).collect::<Vec<_>>();
    let before = requests();
    holder.unlock().await?;
    let next = granted(waiters.remove(0)).await?;
    plain.await_listeners(3).await?;
    let spent: Vec<_> = requests().iter().zip(before).map(|(now, before)| now - before).collect();
    // The release and the ring; the read and the next sleep, and on MySQL a release of the bell.
    assert_eq!(spent, [2, 2 + u64::from(!clients[1].profile().server.contains("MariaDB")), 0]);

    drop(next);
    drop(granted(waiters.remove(0)).await?);
    try_join_all(clients.iter().map(|client| client.close())).await?;
    plain.await_listeners(0).await
}

async fn a_hand_off_reads_only_the_front_of_a_long_queue(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client(LONG).await?, db.plain().await?);
    let first = locks.mutex("a").lock().await?;
    let next = enqueue(&locks, "a").await?;
    let rest: Vec<_> = (0..200).map(|_| start_lock(&locks, "a")).collect();
    until("the queue", async || Ok(locks.status("a").await?.len() == 202)).await?;
    plain.await_listeners(1).await?;

    let mut rows_read = async || -> Result<u64> {
        let counters = plain.run("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").await?;
        Ok(counters[0].trim_start_matches("Handler_read_next ").parse()?)
    };
    let before = rows_read().await?;
    first.unlock().await?;
    let next = granted(next).await?;
    let read = rows_read().await? - before;
    ensure!((1..20).contains(&read), "a hand-off read {read} rows");
    rest.iter().for_each(|waiter| waiter.abort());
    drop(next);
    Ok(locks.close().await?)
}

async fn waiting_for_many_names_takes_few_connections(db: &Db) -> Result<()> {
    let (holder, (waiter, proxy)) = (db.client(LONG).await?, db.proxied(LONG).await?);
    let names: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    let guards =
        try_join_all(names.iter().map(async |name| holder.mutex(name).lock().await)).await?;
    let waiters: Vec<_> = names.iter().map(|name| start_lock(&waiter, name)).collect();
    let (mut plain, count) = (db.plain().await?, "SELECT COUNT(*) FROM distributed_lock_claim");
    until("the claims", async || Ok(plain.run(count).await? == ["600"])).await?;

    drop(guards);
    try_join_all(waiters.into_iter().map(granted)).await?;
    let connections = proxy.counts().connections;
    ensure!(connections <= 5, "{connections} connections");
    holder.close().await?;
    Ok(waiter.close().await?)
}

async fn a_renewal_round_takes_one_request_for_each_batch(db: &Db) -> Result<()> {
    let (locks, proxy) = db.proxied("ttl=8s").await?;
    let lock = async |n: u32| locks.mutex(n.to_string()).lock().await;
    let guards = try_join_all((0..500).map(lock)).await?;
    let (start, before) = (Instant::now(), proxy.counts());
    sleep(Duration::from_millis(100)).await;
    let renewed =
        |guard: &dlock_mysql::Guard| guard.valid_for() + start.elapsed() > Duration::from_secs(8);
    until("a renewal", async || Ok(guards.iter().all(renewed))).await?;

    // Two batches, and perhaps a sweep. Opening a connection takes up to three messages.
    let after = proxy.counts();
    let requests = after.requests - before.requests;
    ensure!(requests <= 3 + 3 * (after.connections - before.connections), "{requests} requests");
    drop(guards);
    Ok(locks.close().await?)
}

/// A stall of 2 s would outlast these leases.
async fn many_rings_at_once_do_not_stall_the_server(db: &Db) -> Result<()> {
    let clients = try_join_all((0..16).map(|_| db.client("ttl=2s"))).await?;
    let turns = async |(number, locks): (usize, &dlock_mysql::Locks)| {
        for _ in 0..200 {
            locks.mutex((number / 2).to_string()).lock().await?.unlock().await?;
        }
        locks.close().await
    };
    try_join_all(clients.iter().enumerate().map(turns)).await?;
    Ok(())
}
