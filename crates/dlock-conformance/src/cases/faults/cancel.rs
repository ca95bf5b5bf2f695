//! Futures and guards that are dropped at awkward moments.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::{pin::pin, task::Poll, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use dlock_core::Guard;
use futures_util::FutureExt;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::harness::{Case, Context, LONG, Load, PATIENCE, Promise, SHORT, Task};
use crate::harness::{case, eventually, recovery, within};
use crate::proxy::Direction;

/// No call is polled this often.
const MOST_POLLS: usize = 32;

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(NoOrphans, lock_may_be_dropped_at_every_await).load(Load::Brisk),
        case!(NoOrphans, lock_may_be_dropped_while_its_request_travels).load(Load::Brisk),
        case!(NoOrphans, lock_may_be_dropped_while_its_grant_is_held_back),
        case!(NoOrphans, unlock_may_be_dropped_at_every_await).load(Load::Brisk),
        case!(NoOrphans, a_guard_may_be_dropped_in_a_panic_or_on_a_plain_thread),
        case!(NoOrphans, a_guard_may_outlive_its_runtime),
    ]
}

/// Drops a future after so many polls: at once, or when it is `woken` for the next. Gives whether it
/// ended before that.
async fn drop_after(mut polls: usize, woken: bool, future: impl Future) -> Result<bool> {
    let mut future = pin!(future);
    let polling = poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else { return Poll::Ready(false) };
        polls = left;
        match future.as_mut().poll(cx) {
            Poll::Pending if left > 0 || woken => Poll::Pending,
            poll => Poll::Ready(poll.is_ready()),
        }
    });
    within(PATIENCE, "a call to go on", polling).await
}

/// Runs `step` for 0, 1, 2... polls, until its future ends by itself.
async fn sweep(mut step: impl AsyncFnMut(usize, bool) -> Result<bool>) -> Result<()> {
    for polls in 0..MOST_POLLS {
        let mut ended = true;
        for woken in [false, true] {
            ended &= step(polls, woken).await.with_context(|| format!("after {polls} polls"))?;
        }
        if ended {
            return Ok(());
        }
    }
    bail!("a call did not end in {MOST_POLLS} polls")
}

async fn lock_may_be_dropped_at_every_await(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (lock, rival) = (cx.client(LONG).await?.lock(&name), cx.observer().await?.lock(&name));
    for (contended, timed) in [(false, false), (true, false), (false, true), (true, true)] {
        sweep(async |polls, woken| {
            let guard = if contended { Some(rival.take_within(PATIENCE).await?) } else { None };
            let release = Task::spawn(async move {
                sleep(Duration::from_millis(20)).await;
                drop(guard);
            });
            let ended = match timed {
                true => drop_after(polls, woken, lock.try_lock_for(PATIENCE)).await?,
                false => drop_after(polls, woken, lock.lock()).await?,
            };
            release.await;
            rival.expect_freed().await.map(|()| ended)
        })
        .await?;
    }
    Ok(())
}

/// The I/O is in a background task, where polls of the call do not reach, but time does.
async fn lock_may_be_dropped_while_its_request_travels(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (lock, rival) = (cx.client(LONG).await?.lock(&name), cx.observer().await?.lock(&name));
    for pause in (0..10).map(|doublings| Duration::from_micros(25 << doublings)) {
        let mut call = Box::pin(lock.lock());
        drop((&mut call).now_or_never());
        std::thread::sleep(pause);
        drop(call);
        rival.expect_freed().await.with_context(|| format!("after {pause:?}"))?;
    }
    Ok(())
}

async fn lock_may_be_dropped_while_its_grant_is_held_back(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let before = proxy.counts().requests;
    proxy.silence(Direction::Replies);
    let waiter = client.lock(&name).start();
    let sent = async || Ok((proxy.counts().requests > before).then_some(()));
    eventually(PATIENCE, "the request", sent).await?;
    ensure!(!waiter.is_finished(), "a wait ended without a reply");
    waiter.cancel().await;
    proxy.heal();
    // Its own client's next call comes after the claim, so it cannot slip in before it.
    client.lock(&name).expect_freed().await
}

async fn unlock_may_be_dropped_at_every_await(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (lock, rival) = (cx.client(LONG).await?.lock(&name), cx.observer().await?.lock(&name));
    sweep(async |polls, woken| {
        let ended = drop_after(polls, woken, lock.take().await?.unlock()).await?;
        rival.expect_freed().await.map(|()| ended)
    })
    .await
}

async fn a_guard_may_be_dropped_in_a_panic_or_on_a_plain_thread(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (lock, rival) = (cx.client(LONG).await?.lock(&name), cx.observer().await?.lock(&name));
    // Unlike `panic!`, this prints nothing.
    let unwind = |_guard: Guard| resume_unwind(Box::new(()));

    let guard = lock.take().await?;
    ensure!(tokio::spawn(async move { unwind(guard) }).await.is_err(), "the task did not panic");
    rival.expect_freed().await.context("after a panic")?;

    let guard = lock.take().await?;
    std::thread::spawn(|| drop(guard)).join().map_err(|_| anyhow!("a drop panicked"))?;
    rival.expect_freed().await.context("after a drop on a plain thread")
}

async fn a_guard_may_outlive_its_runtime(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (dial, same) = (cx.dial(&cx.url(SHORT)), name.clone());
    let outlive = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(dial)?;
        let guard = runtime.block_on(client.lock(&same).take())?;
        drop(runtime);
        let told = (!guard.is_held()).then(|| client.profile().clone());
        told.context("a guard is valid with nothing to renew it").context(Promise::ToldFirst)
    };
    let thread = spawn_blocking(|| std::thread::spawn(outlive).join());
    let ended = within(PATIENCE, "a runtime to end", thread).await??;
    let profile = ended.map_err(|_| anyhow!("a drop without a runtime panicked"))??;
    cx.observer().await?.lock(&name).take_within(recovery(&profile)).await.map(drop)
}
