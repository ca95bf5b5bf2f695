//! Processes and servers that die.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, Guard};
use futures_util::future::try_join_all;

use super::checks::{fill, keep};
use super::peer;
use crate::harness::{Case, Context, Kind, Load, Lock, PATIENCE, Promise, SHORT};
use crate::harness::{case, eventually, recovery, soon, within};

pub(super) fn general() -> Vec<Case> {
    vec![
        killed_holder(),
        case!(Recovery, a_killed_waiter_delays_the_next_by_one_lease),
        case!(Recovery, fifty_killed_waiters_cost_one_lease_in_all).load(Load::Heavy),
        case!(Recovery, clients_carry_on_after_a_server_pauses_and_restarts).load(Load::Heavy),
    ]
}

/// Holds for every kind of lock.
pub(super) fn killed_holder() -> Case {
    case!(Recovery, a_killed_holder_is_succeeded_within_one_lease)
}

async fn a_killed_holder_is_succeeded_within_one_lease(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let others = fill(cx, &name).await?;
    let (mut holder, token) = peer::holding(cx, &name).await?;
    let client = cx.client(SHORT).await?;
    let waiter = cx.enqueue(&client.lock_as(cx.kind().rival(), &name), others.len() + 1).await?;
    holder.kill().await?;
    let guard = within(recovery(client.profile()), "the dead holder's successor", waiter).await??;
    // Permits that are held together have tokens in no set order.
    if others.is_empty() { peer::expect_after(token, &guard) } else { Ok(()) }
}

async fn a_killed_waiter_delays_the_next_by_one_lease(cx: &Context) -> Result<()> {
    wait_behind_the_dead(cx, 1).await
}

async fn fifty_killed_waiters_cost_one_lease_in_all(cx: &Context) -> Result<()> {
    wait_behind_the_dead(cx, 50).await
}

async fn wait_behind_the_dead(cx: &Context, dead: usize) -> Result<()> {
    let name = cx.name("a");
    let guard = cx.observer().await?.lock(&name).take().await?;
    let mut waiters = peer::start(cx, cx.kind(), &vec![&*name; dead]).await?;
    cx.queued(&name, 1 + dead).await?;
    let client = cx.client(SHORT).await?;
    let first = cx.enqueue(&client.lock(&name), 1 + dead).await?;
    let second = match cx.has(Feature::Order) {
        true => Some(cx.enqueue(&client.lock(&name), 2 + dead).await?),
        false => None,
    };
    waiters.kill().await?;
    guard.unlock().await?;
    within(recovery(client.profile()), "the first live waiter", first).await??.unlock().await?;
    if let Some(second) = second {
        soon("the second live waiter", second).await?.unlock().await?;
    }
    Ok(())
}

async fn clients_carry_on_after_a_server_pauses_and_restarts(cx: &Context) -> Result<()> {
    let servers = cx.start_servers().await?;
    let name = cx.name("a");
    let (holder, next) = (cx.client(SHORT).await?, cx.client(SHORT).await?);
    let (a, b) = (holder.lock_as(Kind::Mutex, &name), next.lock_as(Kind::Mutex, &name));
    let members = || 0..servers.members();

    let guard = a.take().await?;
    try_join_all(members().map(|member| servers.pause(member))).await?;
    let told = within(recovery(holder.profile()), "the holder to be told", guard.lost()).await;
    told.context(Promise::ToldFirst)?;
    try_join_all(members().map(|member| servers.resume(member))).await?;
    take_at_last(&b).await.context("after a pause")?.unlock().await?;
    ensure!(!guard.is_held(), "a lost guard came back");

    // The holder may keep its lock or be told. A store that forgets must not let the other in first.
    let guard = take_at_last(&a).await?;
    let restarted = match servers.setup().replicated() {
        true => vec![servers.leader().await?],
        false => members().collect(),
    };
    try_join_all(restarted.into_iter().map(|member| servers.restart(member))).await?;
    let answered = async || match b.try_lock().await {
        Err(error) if error.kind() == ErrorKind::Unavailable => Ok(None),
        answer => Ok(Some(answer?.is_some())),
    };
    eventually(3 * PATIENCE, "an answer after the restart", answered).await?;
    drop(guard);
    // Each client has its own estimate of when a restart grace ends.
    for lock in [b, cx.observer().await?.lock_as(Kind::Mutex, &name)] {
        take_at_last(&lock).await.context("after a restart")?.unlock().await?;
    }
    let guard = take_at_last(&a).await.context("after a restart")?;
    keep(cx, &guard, holder.ttl()).await
}

/// Waits for as long as servers may need to find each other again.
async fn take_at_last(lock: &Lock) -> Result<Guard> {
    let taken = async || match lock.lock().await {
        Err(error) if error.kind() == ErrorKind::Unavailable => Ok(None),
        guard => Ok(Some(guard?)),
    };
    eventually(3 * PATIENCE, "the same client to get the lock", taken).await
}
