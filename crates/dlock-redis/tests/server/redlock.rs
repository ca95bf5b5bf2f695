//! RedLock's nodes fail, forget and disagree.

use anyhow::Result;
use dlock_conformance::proxy::{Direction, Proxy};
use dlock_conformance::server::Servers;
use dlock_redis::ErrorKind::{InvalidInput, Unavailable};
use dlock_redis::Locks;
use futures_util::future::try_join_all;

use crate::{Admin, LONG, SHORT, connect, enqueue, expect_error, soon, start, take, until};

/// A client with a proxy for each node.
async fn proxied(servers: &Servers, parameters: &str) -> Result<(Locks, Vec<Proxy>)> {
    let ways = servers.addresses().into_iter().map(|address| Proxy::start(&[address]));
    let ways = ways.collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<_> = ways.iter().map(|way| way.addresses()[0]).collect();
    Ok((connect(&servers.url_via(&addresses), parameters).await?, ways))
}

async fn fields(servers: &Servers, member: usize) -> Result<Vec<String>> {
    Admin::of(servers, member).await?.ask(&["HVALS", "dlock:a"]).await
}

#[tokio::test]
async fn a_frozen_minority_is_not_waited_for_and_a_frozen_majority_is_an_error() -> Result<()> {
    let servers = start("redlock5").await?;
    // Waiting once for a frozen node would take 7.5 s.
    let (locks, hasty) = (connect(&servers.url(), LONG).await?, "restart_grace=0&ttl=8s");
    let hasty = connect(&servers.url(), hasty).await?;
    tokio::try_join!(servers.pause(0), servers.pause(1))?;
    let turns = async {
        for _ in 0..5 {
            let guard = locks.mutex("b").lock().await?;
            assert!(locks.mutex("b").try_lock().await?.is_none());
            let waiter = enqueue(&locks, "b", 2).await?;
            guard.unlock().await?;
            waiter.await??.unlock().await?;
        }
        anyhow::Ok(())
    };
    soon("locks beside two frozen nodes", turns).await??;

    servers.pause(2).await?;
    let asked = tokio::time::Instant::now();
    expect_error(hasty.mutex("a").try_lock().await, Unavailable, "no majority")?;
    until("the partial grant to go", async || Ok(fields(&servers, 4).await?.is_empty())).await?;
    assert!(asked.elapsed().as_secs() < 8, "it was not undone, but expired");
    Ok(())
}

#[tokio::test]
async fn a_restarted_node_of_a_bare_majority_has_no_vote() -> Result<()> {
    let servers = start("redlock").await?;
    let ((holder, ways), rival) =
        (proxied(&servers, SHORT).await?, connect(&servers.url(), SHORT).await?);
    ways[2].refuse();
    let guard = take(&holder, "a").await?;

    servers.restart(0).await?;
    assert!(rival.mutex("a").try_lock().await?.is_none());
    let next = take(&rival, "a").await?;
    assert!(!guard.is_held() && next.token() > guard.token());
    Ok(())
}

#[tokio::test]
async fn a_token_from_one_fast_clock_binds_every_later_majority() -> Result<()> {
    let servers = start("redlock").await?;
    let ((first, its_ways), (second, other_ways)) =
        tokio::try_join!(proxied(&servers, LONG), proxied(&servers, LONG))?;
    let ahead = take(&first, "b").await?.token().get() + 3_600_000_000;
    let fast = Admin::of(&servers, 0).await?;
    fast.run(&[&b"SET"[..], b"dlock:\xfftoken", ahead.to_string().as_bytes()]).await?;

    its_ways[2].refuse();
    let guard = take(&first, "a").await?;
    assert!(guard.token().get() > ahead);
    assert_eq!(second.status("a").await?[0].token, Some(guard.token()));
    second.force_revoke("a").await?;
    other_ways[0].refuse();
    assert!(take(&second, "a").await?.token() > guard.token());
    Ok(())
}

#[tokio::test]
async fn a_split_vote_goes_to_the_oldest_claim_without_a_renewal_round() -> Result<()> {
    let servers = start("redlock").await?;
    let clients = try_join_all((0..3).map(|_| proxied(&servers, LONG))).await?;
    let mut waiters = Vec::new();
    for (own, (locks, ways)) in clients.iter().enumerate() {
        (0..3).filter(|way| *way != own).for_each(|way| ways[way].silence(Direction::Requests));
        let mutex = locks.mutex("a");
        waiters.push(tokio::spawn(async move { mutex.lock().await }));
        until("one vote", async || Ok(fields(&servers, own).await?.len() == 1)).await?;
    }
    clients.iter().flat_map(|(_, ways)| ways).for_each(Proxy::heal);

    let mut tokens = Vec::new();
    while !waiters.is_empty() {
        let (guard, _, rest) = soon("a winner", futures_util::future::select_all(waiters)).await?;
        tokens.push(guard??.token());
        waiters = rest;
    }
    assert!(tokens.is_sorted_by(|a, b| a < b));
    Ok(())
}

#[tokio::test]
async fn a_late_round_does_not_make_a_holder_give_way() -> Result<()> {
    let servers = start("redlock").await?;
    let (older, its_ways) = proxied(&servers, LONG).await?;
    let proxy = Proxy::start(&servers.addresses())?;
    let younger = connect(&servers.url_via(proxy.addresses()), LONG).await?;

    its_ways.iter().for_each(|way| way.silence(Direction::Requests));
    let mutex = older.mutex("a");
    let waiter = tokio::spawn(async move { mutex.lock().await });
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    proxy.detain_request();
    let guard = younger.mutex("a").lock().await?;
    its_ways.iter().for_each(Proxy::heal);
    until("the older claim", async || Ok(older.status("a").await?.len() == 2)).await?;

    proxy.deliver_late().await;
    assert_eq!(older.status("a").await?[0].token, Some(guard.token()));
    guard.unlock().await?;
    Ok(soon("the waiter", waiter).await???.unlock().await?)
}

#[tokio::test]
async fn a_renewal_outdates_the_rounds_that_are_still_on_their_way() -> Result<()> {
    let servers = start("redlock").await?;
    let (locks, admin) = (connect(&servers.url(), SHORT).await?, Admin::of(&servers, 0).await?);
    let _guard = take(&locks, "a").await?;
    let id = locks.status("a").await?.remove(0).id;
    // The claim is alone at first, and then in a queue.
    for (field, place) in [(id.clone(), 1), (format!("@{id}"), 3)] {
        let round = async || {
            let value: Option<String> = admin.ask(&["HGET", "dlock:a", &field]).await?;
            anyhow::Ok(value.and_then(|value| value.split(' ').nth(place)?.parse::<u64>().ok()))
        };
        until("the claim", async || Ok(round().await?.is_some())).await?;
        let before = round().await?;
        until("a later round", async || Ok(round().await? > before)).await?;
        assert!(locks.mutex("a").try_lock().await?.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn waiters_that_arrive_out_of_order_are_sorted_at_a_linear_cost() -> Result<()> {
    let servers = start("redlock").await?;
    let ((older, ways), younger) =
        (proxied(&servers, LONG).await?, connect(&servers.url(), LONG).await?);
    let guard = younger.mutex("a").lock().await?;
    let served = std::sync::Mutex::new(Vec::new());
    let turns = async |locks: &Locks, age| {
        let turn = async |_| {
            let guard = locks.mutex("a").lock().await?;
            served.lock().unwrap().push(age);
            guard.unlock().await
        };
        anyhow::Ok(try_join_all((0..200).map(turn)).await?)
    };
    let claims = async |count| {
        for member in 0..3 {
            let is_claim = |value: &&String| value.contains("dlock1");
            let stored = async || {
                anyhow::Ok(fields(&servers, member).await?.iter().filter(is_claim).count())
            };
            until("the claims", async || Ok(stored().await? == count)).await?;
        }
        anyhow::Ok(())
    };
    ways.iter().for_each(|way| way.silence(Direction::Requests));
    let later = async {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        turns(&younger, "younger").await
    };
    let release = async {
        claims(201).await?;
        ways.iter().for_each(Proxy::heal);
        claims(401).await?;
        let counts: String = Admin::of(&servers, 0).await?.ask(&["INFO", "commandstats"]).await?;
        let writes = counts.split("cmdstat_hset:calls=").nth(1).and_then(|it| it.split(',').next());
        assert!(writes.unwrap_or_default().parse::<u32>()? < 400 * 25, "{counts}");
        Ok(guard.unlock().await?)
    };
    tokio::try_join!(turns(&older, "older"), later, release)?;
    assert!(served.lock().unwrap().is_sorted());
    Ok(())
}

#[tokio::test]
async fn one_server_under_two_addresses_is_refused() -> Result<()> {
    let servers = start("redis").await?;
    let at = servers.addresses()[0];
    let proxy = Proxy::start(&[at, at])?;
    let url = format!("redlock://{at},{},{}", proxy.addresses()[0], proxy.addresses()[1]);
    expect_error(connect(&url, LONG).await, InvalidInput, "listed twice").map(drop)
}
