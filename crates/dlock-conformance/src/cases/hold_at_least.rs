//! A lock that stays taken after a quick job.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dlock_core::ErrorKind;
use tokio::time::sleep;

use super::checks::expect_error;
use super::{crash, faults, model};
use crate::harness::{Case, Context, Kind, LONG, SHORT, SLACK, case, within};

pub(super) fn cases() -> Vec<Case> {
    let cases = [
        case!(TimeLimits, the_lock_stays_taken_after_a_quick_job),
        case!(TimeLimits, a_slow_job_frees_the_lock_at_once),
        case!(TimeLimits, close_waits_for_the_time_to_pass),
        case!(HonestErrors, a_least_time_above_the_most_is_refused),
        // However long it was meant to stay, it ends with its holder.
        crash::killed_holder().kind(Kind::AtLeast(LONG)),
        faults::cut_off_holder().kind(Kind::AtLeast(LONG)),
        model::agreement().kind(Kind::AtLeast(Duration::from_millis(30))),
    ];
    cases.into()
}

async fn the_lock_stays_taken_after_a_quick_job(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(SHORT).await?);
    // Longer than the lease, so it must be renewed with no guard left.
    let (time, rival) = (2 * client.ttl(), cx.observer().await?.lock(&name));
    let start = Instant::now();
    let guard = client.lock_as(Kind::AtLeast(time), &name).take().await?;
    within(SLACK, "the unlock", guard.unlock()).await??;
    let _next = rival.take_within(time + SLACK).await?;
    ensure!(start.elapsed() >= time, "it was free after {:?} of {time:?}", start.elapsed());
    Ok(())
}

async fn a_slow_job_frees_the_lock_at_once(cx: &Context) -> Result<()> {
    let (name, time) = (cx.name("a"), Duration::from_millis(200));
    let rival = cx.observer().await?.lock(&name);
    let guard = cx.client(LONG).await?.lock_as(Kind::AtLeast(time), &name).take().await?;
    sleep(time * 3 / 2).await;
    rival.expect_busy("the job still runs").await?;
    guard.unlock().await?;
    rival.take_now().await.map(drop)
}

async fn close_waits_for_the_time_to_pass(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let (time, start) = (Duration::from_secs(1), Instant::now());
    drop(client.lock_as(Kind::AtLeast(time), &name).take().await?);
    within(time + SLACK, "close()", client.close()).await??;
    ensure!(start.elapsed() >= time, "close() ended after {:?} of {time:?}", start.elapsed());
    cx.observer().await?.lock(&name).take_now().await.map(drop)
}

async fn a_least_time_above_the_most_is_refused(cx: &Context) -> Result<()> {
    let lock = cx.client(LONG).await?.lock_as(Kind::AtLeast(LONG), &cx.name("a"));
    let result = lock.hold_at_most(SHORT).lock().await;
    expect_error("at least 60 s and at most 2 s", result, ErrorKind::InvalidInput).map(drop)
}
