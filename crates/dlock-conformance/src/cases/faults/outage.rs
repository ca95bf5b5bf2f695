//! Outages: a short one costs nothing, and a long one is an error, never "busy".

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature};
use tokio::time::sleep;

use crate::cases::checks::{expect_error, keep, struck};
use crate::harness::{Case, Context, SHORT, SLACK, Task, case, recovery, soon, within};
use crate::proxy::{Direction, Proxy};

/// What it is called, and how it begins.
type Outage = (&'static str, fn(&Proxy));

const OUTAGES: [Outage; 2] =
    [("resets", Proxy::refuse), ("silence", |proxy| proxy.silence(Direction::Both))];

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(Renewal, one_failed_renewal_costs_no_lock),
        case!(Renewal, a_short_outage_costs_no_lock_and_no_place),
        case!(HonestErrors, a_try_during_an_outage_is_unavailable),
        case!(HonestErrors, a_timed_try_that_ends_during_an_outage_is_unavailable),
        case!(HonestErrors, lock_rides_out_an_outage),
        case!(HonestErrors, lock_gives_up_after_an_outage_of_one_lease),
    ]
}

async fn one_failed_renewal_costs_no_lock(cx: &Context) -> Result<()> {
    let (client, proxy) = cx.proxied(SHORT).await?;
    let guard = client.lock(&cx.name("a")).take().await?;
    proxy.cut_after(0);
    struck(&proxy, 0).await?;
    keep(cx, &guard, 2 * client.ttl()).await
}

async fn a_short_outage_costs_no_lock_and_no_place(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(2 * SHORT).await?);
    let guard = client.lock(&name).take().await?;
    let waiter = cx.enqueue(&client.lock(&name), 1).await?;
    let _behind = match cx.has(Feature::Order) {
        true => Some(cx.enqueue(&cx.observer().await?.lock(&name), 2).await?),
        false => None,
    };
    for ((what, begin), calm) in OUTAGES.into_iter().zip([client.ttl() / 3, client.ttl()]) {
        begin(&proxy);
        sleep(client.ttl() * 9 / 40).await;
        proxy.heal();
        keep(cx, &guard, calm).await.with_context(|| format!("after {what}"))?;
    }
    guard.unlock().await?;
    soon("the waiter that was first", waiter).await.map(drop)
}

async fn a_try_during_an_outage_is_unavailable(cx: &Context) -> Result<()> {
    for (what, begin) in OUTAGES {
        let (client, proxy) = cx.proxied(SHORT).await?;
        let (lock, what) = (client.lock(&cx.name(what)), format!("a try during {what}"));
        begin(&proxy);
        let answer = within(client.ttl() / 4 + SLACK, &what, lock.try_lock()).await?;
        expect_error(&what, answer, ErrorKind::Unavailable)?;
    }
    Ok(())
}

async fn a_timed_try_that_ends_during_an_outage_is_unavailable(cx: &Context) -> Result<()> {
    let ends = OUTAGES.map(async |(what, begin)| {
        let (name, (client, proxy)) = (cx.name(what), cx.proxied(2 * SHORT).await?);
        let _guard = cx.observer().await?.lock(&name).take().await?;
        let (lock, patience) = (client.lock(&name), SLACK + SHORT / 2);
        let attempt = Task::spawn(async move { lock.try_lock_for(patience).await });
        cx.queued(&name, 2).await?;
        begin(&proxy);
        let what = format!("a timed try that ends during {what}");
        let answer = within(patience + client.ttl() / 4 + SLACK, &what, attempt).await?;
        expect_error(&what, answer, ErrorKind::Unavailable)
    });
    futures_util::future::try_join_all(ends).await.map(drop)
}

async fn lock_rides_out_an_outage(cx: &Context) -> Result<()> {
    let (client, proxy) = cx.proxied(2 * SHORT).await?;
    proxy.refuse();
    let waiter = client.lock(&cx.name("a")).start();
    sleep(client.ttl() / 2).await;
    proxy.heal();
    soon("a wait through an outage of half a lease", waiter).await.map(drop)
}

async fn lock_gives_up_after_an_outage_of_one_lease(cx: &Context) -> Result<()> {
    let (client, proxy) = cx.proxied(SHORT).await?;
    let (lock, start) = (client.lock(&cx.name("a")), Instant::now());
    proxy.refuse();
    let result = within(recovery(client.profile()), "the wait to fail", lock.lock()).await?;
    expect_error("a wait during an outage", result, ErrorKind::Unavailable)?;
    ensure!(start.elapsed() >= client.ttl(), "it gave up after only {:?}", start.elapsed());
    Ok(())
}
