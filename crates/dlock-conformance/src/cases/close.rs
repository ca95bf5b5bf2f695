//! The end of a client.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, LossReason};
use tokio::time::sleep;

use super::checks::{expect_error, keep};
use crate::harness::{Case, Context, LONG, SHORT, SLACK, Task, case, recovery, soon, within};
use crate::proxy::Direction;

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(HonestErrors, a_closed_client_refuses_calls),
        case!(NoOrphans, close_finishes_releases_and_ends_waits),
        case!(ToldFirst, close_tells_holders_and_waits_for_them),
        case!(NoOrphans, close_does_not_wait_beyond_a_guards_validity),
        case!(HonestErrors, close_during_an_outage_ends_with_an_error),
        case!(NoResidue, a_client_that_is_only_dropped_ends_with_its_last_guard),
    ]
}

async fn a_closed_client_refuses_calls(cx: &Context) -> Result<()> {
    let client = cx.client(LONG).await?;
    let lock = client.lock(&cx.name("a"));
    soon("close()", client.close()).await?;
    expect_error("a lock", lock.lock().await, ErrorKind::Closed)?;
    expect_error("a try", lock.try_lock().await, ErrorKind::Closed)?;
    soon("a second close()", client.close()).await
}

async fn close_finishes_releases_and_ends_waits(cx: &Context) -> Result<()> {
    let (held, awaited) = (cx.name("held"), cx.name("awaited"));
    let (client, rival) = (cx.client(LONG).await?, cx.observer().await?);
    let guard = rival.lock(&awaited).take().await?;
    let waiter = cx.enqueue(&client.lock(&awaited), 1).await?;
    drop(client.lock(&held).take().await?);
    soon("close()", client.close()).await?;
    expect_error("a wait", within(SLACK, "the wait to end", waiter).await?, ErrorKind::Closed)?;
    guard.unlock().await?;
    for name in [held, awaited] {
        rival.lock(&name).take_now().await.context("after close()")?.unlock().await?;
    }
    Ok(())
}

async fn close_tells_holders_and_waits_for_them(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let (guard, rival) = (client.lock(&name).take().await?, cx.observer().await?.lock(&name));
    let closing = Task::spawn(async move { client.close().await });
    let reason = within(SLACK, "the holder to be told", guard.lost()).await?;
    ensure!(reason == LossReason::Closed, "the holder was told that {reason}");
    sleep(SHORT / 10).await;
    rival.expect_busy("its holder is still winding down").await?;
    ensure!(!closing.is_finished(), "close() did not wait for a guard");
    drop(guard);
    soon("close()", closing).await?;
    rival.take_now().await.map(drop)
}

async fn close_does_not_wait_beyond_a_guards_validity(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(SHORT).await?);
    let _guard = client.lock(&name).take().await?;
    within(client.ttl() + SLACK, "close()", client.close()).await??;
    cx.observer().await?.lock(&name).take_now().await.map(drop)
}

async fn close_during_an_outage_ends_with_an_error(cx: &Context) -> Result<()> {
    let (client, proxy) = cx.proxied(SHORT).await?;
    let guard = client.lock(&cx.name("a")).take().await?;
    proxy.silence(Direction::Both);
    drop(guard);
    let closed = within(recovery(client.profile()), "close()", client.close()).await?;
    expect_error("close() with a release unconfirmed", closed, ErrorKind::Unavailable).map(drop)
}

/// The check that follows every case finds the tasks, if any are left.
async fn a_client_that_is_only_dropped_ends_with_its_last_guard(cx: &Context) -> Result<()> {
    let client = cx.dial(&cx.url(SHORT)).await?;
    let (guard, ttl) = (client.lock(&cx.name("a")).take().await?, client.ttl());
    drop(client);
    keep(cx, &guard, ttl * 3 / 2).await
}
