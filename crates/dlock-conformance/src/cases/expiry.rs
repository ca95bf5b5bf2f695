//! Leases last while they are renewed, and end when they are not.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, LossReason};
use tokio::time::sleep;

use super::checks::{expect_error, expect_fresh, keep};
use super::peer;
use crate::harness::{Case, Context, LONG, PATIENCE, Promise, SHORT, SLACK};
use crate::harness::{case, recovery, soon, within};

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(Renewal, renewal_keeps_a_lock_for_three_leases),
        case!(Renewal, a_waiter_keeps_its_place_for_three_leases),
        case!(TimeLimits, a_fixed_lease_ends_whatever_its_holder_does),
        case!(TimeLimits, a_fixed_lease_may_be_longer_than_the_ttl),
        case!(ToldFirst, a_stopped_holder_knows_at_once_and_spares_its_successor),
    ]
}

pub(super) fn cases() -> Vec<Case> {
    vec![case!(ToldFirst, run_drops_its_work_when_the_lock_is_lost)]
}

async fn renewal_keeps_a_lock_for_three_leases(cx: &Context) -> Result<()> {
    let client = cx.client(SHORT).await?;
    let guard = client.lock(&cx.name("a")).take().await?;
    expect_fresh(&guard, client.ttl())?;
    keep(cx, &guard, 3 * client.ttl()).await?;
    Ok(guard.unlock().await?)
}

async fn a_waiter_keeps_its_place_for_three_leases(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(SHORT).await?);
    let patient = cx.observer().await?.lock(&name);
    let guard = patient.take().await?;
    let waiter = cx.enqueue(&client.lock(&name), 1).await?;
    // With its long lease, this one would move up if the first lost its place.
    let _behind = match cx.has(Feature::Order) {
        true => Some(cx.enqueue(&patient, 2).await?),
        false => None,
    };
    sleep(3 * client.ttl()).await;
    guard.unlock().await?;
    let guard = soon("the first waiter", waiter).await?;
    expect_fresh(&guard, client.ttl())
}

async fn a_fixed_lease_ends_whatever_its_holder_does(cx: &Context) -> Result<()> {
    let (name, limit) = (cx.name("a"), Duration::from_millis(500));
    let (client, rival) = (cx.client(LONG).await?, cx.observer().await?.lock(&name));
    let start = Instant::now();
    let guard = client.lock(&name).hold_at_most(limit).take().await?;
    ensure!(guard.valid_for() <= limit, "the guard is valid for longer than its limit");
    let next = rival.take_within(limit + SLACK).await?;
    ensure!(start.elapsed() >= limit, "the lock was free after only {:?}", start.elapsed());
    ensure!(guard.lost().await == LossReason::TimeLimit, "the reason is {}", guard.lost().await);
    expect_error("an unlock after the limit", guard.unlock().await, ErrorKind::Lost)?;
    keep(cx, &next, Duration::ZERO).await
}

async fn a_fixed_lease_may_be_longer_than_the_ttl(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(SHORT).await?);
    let (limit, start) = (client.ttl() * 3 / 2, Instant::now());
    let guard = client.lock(&name).hold_at_most(limit).take().await?;
    let reason = within(limit + SLACK, "a fixed lease to end", guard.lost()).await?;
    let lasted = start.elapsed();
    ensure!(reason == LossReason::TimeLimit && lasted >= limit, "after {lasted:?}, {reason}");
    cx.observer().await?.lock(&name).take_within(SLACK).await.map(drop)
}

async fn a_stopped_holder_knows_at_once_and_spares_its_successor(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (mut holder, token) = peer::holding(cx, &name).await?;
    let profile = cx.client(SHORT).await?.profile().clone();
    let next = cx.observer().await?.lock(&name);
    holder.pause()?;
    let guard = next.take_within(recovery(&profile)).await.context(Promise::Recovery)?;
    peer::expect_after(token, &guard)?;

    // The question is there before it wakes, so the answer comes before any I/O could.
    holder.send("report").await?;
    holder.resume()?;
    ensure!(soon("its answer", holder.line()).await? == "false", "its first is_held() was true");
    let unlocked = soon("its unlock", holder.line()).await?;
    ensure!(unlocked == "Err(Lost)", "its unlock gave {unlocked}");
    soon("its client to close", holder.line()).await?;
    keep(cx, &guard, Duration::ZERO).await?;
    Ok(guard.unlock().await?)
}

async fn run_drops_its_work_when_the_lock_is_lost(cx: &Context) -> Result<()> {
    let mutex = cx.client(LONG).await?.mutex(cx.name("a"));
    let limited = mutex.hold_at_most(Duration::from_millis(100));
    let endless = limited.run(|_| std::future::pending::<()>());
    let result = within(PATIENCE, "the work to be dropped", endless).await?;
    expect_error("work that outlasts its lock", result, ErrorKind::Lost).map(drop)
}
