//! Readers share, and writers do not.

use anyhow::{Result, ensure};
use dlock_core::{ErrorKind, Feature};
use futures_util::future::try_join_all;

use super::checks::{expect_error, keep};
use super::{for_every_kind, peer};
use crate::harness::{Case, Context, Kind, LONG, PATIENCE, SHORT, case, skip, soon, within};

pub(super) fn cases() -> Vec<Case> {
    let reading = [
        case!(Admission, readers_share_and_keep_writers_out),
        case!(Admission, a_writer_waits_for_every_reader),
        case!(Order, a_queued_writer_holds_later_readers_back),
        case!(Recovery, each_reader_has_a_lease_of_its_own),
        case!(Reentry, an_owner_reads_again_while_a_writer_waits),
        case!(Reentry, an_owner_reads_under_its_write_but_cannot_upgrade),
    ];
    let others = [
        case!(Exclusion, the_write_lock_is_the_mutex),
        case!(HonestErrors, without_read_locks_a_read_is_unsupported),
    ];
    let reading = reading.map(|case| case.kind(Kind::Read));
    [&reading[..], &others, &for_every_kind(Kind::Read)].concat()
}

async fn readers_share_and_keep_writers_out(cx: &Context) -> Result<()> {
    let (name, a, b) = (cx.name("a"), cx.client(LONG).await?, cx.client(LONG).await?);
    let writer = b.lock_as(Kind::Write, &name);
    let mut readers = Vec::new();
    for client in [&a, &b, &a] {
        readers.push(client.lock(&name).take_now().await?);
    }
    for reader in readers {
        writer.expect_busy("it has a reader").await?;
        reader.unlock().await?;
    }
    let _writing = writer.take_now().await?;
    a.lock(&name).expect_busy("it has a writer").await
}

async fn a_writer_waits_for_every_reader(cx: &Context) -> Result<()> {
    let (name, a, b) = (cx.name("a"), cx.client(LONG).await?, cx.client(LONG).await?);
    for first_to_go in [0, 1] {
        let mut readers = vec![a.lock(&name).take().await?, b.lock(&name).take().await?];
        let writer = cx.enqueue(&a.lock_as(Kind::Write, &name), 2).await?;
        readers.remove(first_to_go).unlock().await?;
        keep(cx, &readers[0], SHORT / 10).await?;
        readers.remove(0).unlock().await?;
        soon("the writer", writer).await?.unlock().await?;
    }
    Ok(())
}

async fn a_queued_writer_holds_later_readers_back(cx: &Context) -> Result<()> {
    cx.need(Feature::Order)?;
    let (name, a, b) = (cx.name("a"), cx.client(LONG).await?, cx.client(LONG).await?);
    let reading = a.lock(&name).take().await?;
    let first = cx.enqueue(&b.lock_as(Kind::Write, &name), 1).await?;
    a.lock(&name).expect_busy("a writer waits").await?;
    let readers = [cx.enqueue(&a.lock(&name), 2).await?, cx.enqueue(&b.lock(&name), 3).await?];
    let last = cx.enqueue(&a.lock_as(Kind::Write, &name), 4).await?;

    reading.unlock().await?;
    soon("the first writer", first).await?.unlock().await?;
    drop(soon("both readers to hold together", try_join_all(readers)).await?);
    soon("the last writer", last).await.map(drop)
}

async fn each_reader_has_a_lease_of_its_own(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (mut dying, _) = peer::holding(cx, &name).await?;
    let client = cx.client(SHORT).await?;
    let living = client.lock(&name).take().await?;
    dying.kill().await?;
    keep(cx, &living, 2 * client.ttl()).await?;
    living.unlock().await?;
    cx.observer().await?.lock_as(Kind::Write, &name).take_now().await.map(drop)
}

async fn an_owner_reads_again_while_a_writer_waits(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let reader = client.lock(&name).owned_by(&client.owner());
    let outer = reader.take().await?;
    let writer = cx.enqueue(&client.lock_as(Kind::Write, &name), 1).await?;
    let inner = soon("a second read", reader.lock_unchecked()).await?;
    ensure!(inner.token() == outer.token(), "a re-entry has a token of its own");
    drop((outer, inner));
    soon("the writer", writer).await.map(drop)
}

async fn an_owner_reads_under_its_write_but_cannot_upgrade(cx: &Context) -> Result<()> {
    let lock = cx.client(LONG).await?.owner().rw_lock(cx.name("a"));
    let write = soon("a write", lock.write()).await?;
    let read = soon("a read under it", lock.read()).await?;
    write.unlock().await?;
    keep(cx, &read, SHORT / 10).await?;
    read.unlock().await?;

    let _read = soon("a read", lock.read()).await?;
    let upgrade = within(PATIENCE, "an upgrade to fail", lock.write()).await?;
    expect_error("an upgrade", upgrade, ErrorKind::InvalidInput).map(drop)
}

async fn the_write_lock_is_the_mutex(cx: &Context) -> Result<()> {
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    for (first, second) in [(Kind::Mutex, Kind::Write), (Kind::Write, Kind::Mutex)] {
        let guard = client.lock_as(first, &name).take().await?;
        client.lock_as(second, &name).expect_busy("it is held under its other name").await?;
        guard.unlock().await?;
    }
    Ok(())
}

async fn without_read_locks_a_read_is_unsupported(cx: &Context) -> Result<()> {
    if cx.has(Feature::Shared) {
        return Err(skip("the backend has read locks"));
    }
    let read = cx.client(LONG).await?.rw_lock(cx.name("a")).read().await;
    expect_error("a read", read, ErrorKind::Unsupported).map(drop)
}
