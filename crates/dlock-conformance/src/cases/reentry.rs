//! An owner takes its own lock again.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dlock_core::ErrorKind;
use futures_util::future::try_join_all;

use super::checks::expect_error;
use crate::harness::{Case, Context, LONG, Load, PATIENCE, SLACK, Task, case, soon, within};
use crate::proxy::Direction;

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(Reentry, the_last_guard_frees_the_lock_in_any_order).load(Load::Brisk),
        case!(Reentry, other_owners_are_kept_out),
        case!(Reentry, tasks_that_share_an_owner_share_its_claim),
        case!(Reentry, reentry_needs_no_round_trip),
        case!(Reentry, a_lost_lock_cannot_be_reentered),
    ]
}

async fn the_last_guard_frees_the_lock_in_any_order(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let lock = client.lock(&name).owned_by(&client.owner());
    let rival = cx.observer().await?.lock(&name);
    for order in [[0, 0, 0, 0], [3, 2, 1, 0], [1, 0, 1, 0]] {
        let mut guards = vec![lock.take().await?];
        for _ in 1..order.len() {
            let inner = soon("a re-entry", lock.lock_unchecked()).await?;
            ensure!(inner.token() == guards[0].token(), "a re-entry has a token of its own");
            guards.push(inner);
        }
        for index in order {
            rival.expect_busy("its owner has a guard left").await?;
            ensure!(guards.iter().all(|guard| guard.is_held()), "one release ended other guards");
            guards.remove(index).unlock().await?;
        }
        rival.take_now().await?.unlock().await?;
    }
    Ok(())
}

async fn other_owners_are_kept_out(cx: &Context) -> Result<()> {
    let client = cx.client(LONG).await?;
    let lock = client.lock(&cx.name("a"));
    let _guard = lock.owned_by(&client.owner()).take().await?;
    lock.owned_by(&client.owner()).expect_busy("another owner holds it").await?;
    lock.expect_busy("an owner on the same client holds it").await
}

async fn tasks_that_share_an_owner_share_its_claim(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let first = cx.observer().await?.lock(&name).take().await?;
    let lock = client.lock(&name).owned_by(&client.owner());
    let spawn = |_| {
        let lock = lock.clone();
        Task::spawn(async move { lock.lock_unchecked().await })
    };
    let tasks: Vec<_> = (0..4).map(spawn).collect();
    cx.queued(&name, 2).await?;
    first.unlock().await?;
    let guards = soon("all of the owner's tasks to hold", try_join_all(tasks)).await?;
    ensure!(guards.iter().all(|guard| guard.token() == guards[0].token()), "the tokens differ");
    Ok(())
}

async fn reentry_needs_no_round_trip(cx: &Context) -> Result<()> {
    let (client, proxy) = cx.proxied(LONG).await?;
    let lock = client.lock(&cx.name("a")).owned_by(&client.owner());
    let outer = lock.take().await?;
    proxy.silence(Direction::Both);
    let inner = within(SLACK, "a re-entry with no server", lock.lock_unchecked()).await??;
    within(SLACK, "an inner release with no server", inner.unlock()).await??;
    proxy.heal();
    Ok(outer.unlock().await?)
}

async fn a_lost_lock_cannot_be_reentered(cx: &Context) -> Result<()> {
    let client = cx.client(LONG).await?;
    let lock = client.lock(&cx.name("a")).owned_by(&client.owner());
    let lost = lock.hold_at_most(Duration::from_millis(100)).take().await?;
    within(PATIENCE, "a fixed lease to end", lost.lost()).await?;
    let again = within(PATIENCE, "a re-entry", lock.lock_unchecked()).await?;
    expect_error("re-entry into a lost lock", again, ErrorKind::Lost)?;
    drop(lost);
    lock.take().await.context("the lost guard is gone").map(drop)
}
