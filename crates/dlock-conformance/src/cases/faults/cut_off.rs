//! Clients that hear nothing, or are not heard, for longer than their lease.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Guard};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::cases::checks::{expect_error, fill, keep, rival};
use crate::harness::{Case, Context, PATIENCE, Promise, SHORT, SLACK, Task};
use crate::harness::{case, eventually, recovery, within};
use crate::proxy::{Direction, Proxy};

pub(super) fn general() -> Vec<Case> {
    vec![
        cut_off_holder(),
        case!(Renewal, a_client_that_lost_a_lock_renews_its_next),
        case!(ToldFirst, a_waiter_whose_lease_ended_gets_no_valid_guard),
        case!(ToldFirst, a_grant_that_comes_too_late_gives_no_valid_guard),
    ]
}

/// Holds for every kind of lock.
pub(in crate::cases) fn cut_off_holder() -> Case {
    case!(ToldFirst, a_holder_that_is_cut_off_is_told_first)
}

async fn a_holder_that_is_cut_off_is_told_first(cx: &Context) -> Result<()> {
    let cuts = [Direction::Both, Direction::Requests, Direction::Replies].map(async |direction| {
        cut_off(cx, direction).await.with_context(|| format!("with {direction:?} held back"))
    });
    try_join_all(cuts).await.map(drop)
}

async fn cut_off(cx: &Context, direction: Direction) -> Result<()> {
    let (name, (client, proxy)) = (cx.name(&format!("{direction:?}")), cx.proxied(SHORT).await?);
    let (_others, rival) = (fill(cx, &name).await?, rival(cx, &name).await?);
    let guard = client.lock(&name).take().await?;
    proxy.silence(direction);
    // While its requests arrive, a holder may renew a lease that it cannot know of.
    let limit = if direction == Direction::Replies { PATIENCE } else { recovery(client.profile()) };
    let told = within(client.ttl() + SLACK, "the holder to be told", guard.lost());
    let next = async {
        let next = rival.take_within(limit).await.context(Promise::Recovery)?;
        ensure!(guard.lost().now_or_never().is_some(), "the next holder was in first");
        Ok(next)
    };
    let (_, next) = tokio::try_join!(told, next)?;

    proxy.heal();
    cx.warm_up(&client).await.context(Promise::Recovery)?;
    ensure!(!guard.is_held(), "a lost guard came back");
    expect_error("the unlock of a lost lock", guard.unlock().await, ErrorKind::Lost)?;
    rival.expect_busy("the successor holds it").await?;
    Ok(next.unlock().await?)
}

async fn a_client_that_lost_a_lock_renews_its_next(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let lost = client.lock(&name).take().await?;
    proxy.refuse();
    let next = cx.observer().await?.lock(&name).take_within(recovery(client.profile())).await;
    next.context(Promise::Recovery)?.unlock().await?;
    proxy.heal();
    let guard = client.lock(&name).take().await.context(Promise::Recovery)?;
    drop(lost);
    keep(cx, &guard, 3 * client.ttl()).await
}

async fn a_waiter_whose_lease_ended_gets_no_valid_guard(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let rival = cx.observer().await?.lock(&name);
    let guard = rival.take().await?;
    let waiter = cx.enqueue(&client.lock(&name), 1).await?;
    proxy.silence(Direction::Both);
    guard.unlock().await?;
    let next = rival.take_within(recovery(client.profile())).await.context(Promise::Recovery)?;
    hear_old_news(cx, &proxy, waiter, next).await
}

async fn a_grant_that_comes_too_late_gives_no_valid_guard(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let (rival, before) = (cx.observer().await?.lock(&name), proxy.counts().requests);
    proxy.silence(Direction::Replies);
    let waiter = client.lock(&name).start();
    let sent = async || Ok((proxy.counts().requests > before).then_some(()));
    eventually(PATIENCE, "the request", sent).await?;
    proxy.silence(Direction::Both);
    sleep(client.ttl() / 2).await;
    let next = rival.take_within(recovery(client.profile())).await.context(Promise::Recovery)?;
    hear_old_news(cx, &proxy, waiter, next).await
}

/// Delivers what was held back while another holds the lock. The waiter must go on, or fail.
async fn hear_old_news(
    cx: &Context,
    proxy: &Proxy,
    waiter: Task<dlock_core::Result<Guard>>,
    holder: Guard,
) -> Result<()> {
    proxy.heal();
    keep(cx, &holder, SHORT / 2).await?;
    holder.unlock().await?;
    match within(PATIENCE, "the wait to end", waiter).await? {
        Ok(_) => Ok(()),
        failed => expect_error("a wait", failed, ErrorKind::Unavailable).map(drop),
    }
}
