//! Up to so many holders, in order of arrival.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature};
use futures_util::future::try_join_all;

use super::checks::{expect_error, fill};
use super::for_every_kind;
use crate::harness::{
    Case, Context, Kind, LONG, Load, PATIENCE, Promise, Task, case, skip, soon, within,
};

const PERMITS: u32 = 3;
const KIND: Kind = Kind::Permit(PERMITS);

pub(super) fn cases() -> Vec<Case> {
    let cases = [
        case!(Admission, exactly_the_permits_are_admitted),
        case!(Admission, a_crowd_never_exceeds_the_permits).load(Load::Brisk),
        case!(Order, any_holders_release_admits_the_next_in_order),
        case!(Admission, releases_at_once_admit_as_many_waiters),
        case!(HonestErrors, a_client_that_disagrees_about_the_permits_gets_an_error),
    ];
    let unsupported = [case!(HonestErrors, without_semaphores_a_permit_is_unsupported)];
    [&cases.map(|case| case.kind(KIND))[..], &unsupported, &for_every_kind(KIND)].concat()
}

async fn exactly_the_permits_are_admitted(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let (lock, mut guards) = (client.lock(&name), fill(cx, &name).await?);
    client.lock_as(Kind::Mutex, &name).expect_busy("permits are held").await?;
    for _ in 0..PERMITS {
        guards.push(lock.take_now().await?);
        lock.expect_busy("every permit is held").await?;
        guards.remove(0).unlock().await?;
    }
    Ok(())
}

async fn a_crowd_never_exceeds_the_permits(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let clients = try_join_all((0..3).map(|_| cx.client(LONG))).await?;
    let tasks = clients.iter().cycle().take(12).map(|client| {
        let lock = client.lock(&name);
        Task::spawn(async move {
            for _ in 0..3 {
                let guard = lock.take().await?;
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                guard.unlock().await?;
            }
            anyhow::Ok(())
        })
    });
    // Each grant is checked against those that are valid.
    try_join_all(tasks).await.map(drop)
}

async fn any_holders_release_admits_the_next_in_order(cx: &Context) -> Result<()> {
    cx.need(Feature::Order)?;
    let name = cx.name("a");
    let (lock, mut guards) = (cx.client(LONG).await?.lock(&name), fill(cx, &name).await?);
    guards.push(lock.take().await?);
    let mut waiters = Vec::new();
    for ahead in guards.len()..2 * guards.len() {
        waiters.push(cx.enqueue(&lock, ahead).await?);
    }
    // The middle holder, the newest, and the oldest.
    for holder in [1, 2, 0] {
        guards.remove(holder).unlock().await?;
        guards.push(soon("the first waiter", waiters.remove(0)).await?);
        ensure!(!waiters.iter().any(Task::is_finished), "one release ended two waits");
    }
    Ok(())
}

async fn releases_at_once_admit_as_many_waiters(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let mut guards = fill(cx, &name).await?;
    guards.push(cx.observer().await?.lock(&name).take().await?);
    let mut waiters = Vec::new();
    for ahead in guards.len()..2 * guards.len() {
        waiters.push(cx.enqueue(&cx.client(LONG).await?.lock(&name), ahead).await?);
    }
    drop(guards);
    soon("all waiters to hold together", try_join_all(waiters)).await.context(Promise::Prompt)?;
    Ok(())
}

async fn a_client_that_disagrees_about_the_permits_gets_an_error(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let guard = cx.observer().await?.lock(&name).take().await?;
    for permits in [0, 1, PERMITS + 1] {
        let (what, other) = (format!("{permits} permits"), client.semaphore(&name, permits));
        expect_error(&what, other.try_acquire().await, ErrorKind::InvalidInput)?;
        let waited = within(PATIENCE, "an error", other.acquire()).await?;
        expect_error(&what, waited, ErrorKind::InvalidInput)?;
    }
    guard.unlock().await?;
    // With no live holder, any number will do.
    let other = client.lock_as(Kind::Permit(PERMITS + 1), &name);
    other.take_now().await.context("only refused claims came before").map(drop)
}

async fn without_semaphores_a_permit_is_unsupported(cx: &Context) -> Result<()> {
    if cx.has(Feature::Permits) {
        return Err(skip("the backend has semaphores"));
    }
    let permit = cx.client(LONG).await?.semaphore(cx.name("a"), PERMITS).acquire().await;
    expect_error("a permit", permit, ErrorKind::Unsupported).map(drop)
}
