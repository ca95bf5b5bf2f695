//! Many clients, names and waits at once.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{Feature, Guard};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::cases::checks::keep;
use crate::cases::peer;
use crate::harness::{Case, Context, LONG, Load, Lock, PATIENCE, Promise, SHORT};
use crate::harness::{case, eventually, soon};

/// How many calls are under way at a time: enough to batch, and no long line for a backend that
/// does not.
const AT_ONCE: usize = 25;

pub(super) fn general() -> Vec<Case> {
    let cases = [
        case!(Exclusion, a_race_of_32_clients_has_one_winner),
        case!(Names, freeing_half_of_1000_locks_frees_exactly_that_half),
        case!(NoResidue, used_names_and_cancelled_waits_leave_nothing),
    ];
    cases.map(|case| case.load(Load::Heavy)).into()
}

async fn a_race_of_32_clients_has_one_winner(cx: &Context) -> Result<()> {
    let clients: Vec<_> =
        stream::iter(0..32).map(|_| cx.client(LONG)).buffered(4).try_collect().await?;
    let race = async |name: &str| {
        let locks: Vec<_> = clients.iter().map(|client| client.lock(name)).collect();
        let answers = soon("a race", try_join_all(locks.iter().map(Lock::try_lock))).await;
        let mut winners: Vec<_> =
            answers.context(Promise::HonestErrors)?.into_iter().flatten().collect();
        ensure!(winners.len() <= 1, "a race had {} winners", winners.len());
        Ok(winners.pop())
    };
    let won = async |name: &str| eventually(PATIENCE, "a winner", async || race(name).await).await;

    // Each name is new, and then just freed.
    for name in ["a", "a", "b", "b"].map(|name| cx.name(name)) {
        // Without a queue, the votes of several servers may be split.
        let winner = match cx.has(Feature::Order) {
            true => race(&name).await?.context("all were busy").context(Promise::HonestErrors)?,
            false => won(&name).await?,
        };
        winner.unlock().await?;
    }
    if cx.proxy().is_ok() {
        let name = cx.name("expired");
        let (mut holder, token) = peer::holding(cx, &name).await?;
        holder.kill().await?;
        tokio::time::sleep(SHORT * 2 / 3).await;
        peer::expect_after(token, &won(&name).await?)?;
    }
    Ok(())
}

/// Runs `step` for each number below `count`, many at a time.
async fn each<T>(count: usize, step: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(0..count).map(|number| step(number)).buffered(AT_ONCE).try_collect().await
}

async fn freeing_half_of_1000_locks_frees_exactly_that_half(cx: &Context) -> Result<()> {
    let (stem, a, b) = (cx.name("n"), cx.client(LONG).await?, cx.observer().await?);
    let name = |number| format!("{stem}{number}");
    let guards = each(1000, async |number| a.lock(&name(number)).take().await).await?;
    let (odd, even): (Vec<_>, Vec<_>) =
        guards.into_iter().partition(|guard| guard.name().ends_with(['1', '3', '5', '7', '9']));
    try_join_all(even.into_iter().map(Guard::unlock)).await?;
    each(1000, async |number| match number % 2 {
        0 => Ok(b.lock(&name(number)).take_now().await?.unlock().await?),
        _ => b.lock(&name(number)).expect_busy("it was not released").await,
    })
    .await?;
    Ok(try_join_all(odd.into_iter().map(Guard::unlock)).await.map(drop)?)
}

async fn used_names_and_cancelled_waits_leave_nothing(cx: &Context) -> Result<()> {
    let (stem, client) = (cx.name("n"), cx.client(2 * SHORT).await?);
    let lock = |number| client.lock(&format!("{stem}{number}"));
    let (held, start) = (client.lock(&cx.name("held")).take().await?, std::time::Instant::now());
    each(2000, async |number| Ok(lock(number).take().await?.unlock().await?)).await?;
    // These names come back, with tokens that must still rise.
    each(250, async |number| {
        let guard = lock(number).take().await?;
        let (cancelled, served) = (lock(number).start(), lock(number).start());
        lock(number).expect_busy("it is held").await?;
        cancelled.cancel().await;
        guard.unlock().await?;
        Ok(soon("a waiter", served).await?.unlock().await?)
    })
    .await?;
    keep(cx, &held, client.ttl().saturating_sub(start.elapsed())).await.context(Promise::Renewal)
}
