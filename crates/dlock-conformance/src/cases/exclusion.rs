//! One holder at a time, in order, and each name by itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use dlock_core::Feature;
use futures_util::future::{select_all, try_join_all};
use tokio::time::sleep;

use crate::harness::{Case, Context, Kind, LONG, Load, Lock, Parent, Promise, Role, SLACK, Task};
use crate::harness::{PATIENCE, case, role, skip, soon, with, within};

pub(super) const COUNTER: Role = role!(count_in_file);

/// Long enough for another holder, if there is one, to get between a read and a write.
const GAP: Duration = Duration::from_millis(1);

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(Exclusion, tasks_of_one_client_take_turns).load(Load::Heavy),
        case!(Exclusion, separate_clients_take_turns).load(Load::Heavy),
        case!(Exclusion, separate_processes_take_turns).load(Load::Heavy),
        case!(Exclusion, a_held_lock_is_busy_until_it_is_released),
        case!(Exclusion, a_waiter_that_leaves_lets_nobody_in),
        case!(Fencing, tokens_rise_across_releases_and_clients).load(Load::Brisk),
        case!(Order, waiters_are_served_in_order_of_arrival).load(Load::Brisk),
        case!(Order, a_try_does_not_jump_the_queue).load(Load::Brisk),
        case!(Prompt, a_release_wakes_the_next_waiter),
        case!(Names, similar_names_are_independent).load(Load::Brisk),
    ]
}

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(Exclusion, run_holds_the_lock_for_its_work),
        case!(Names, prefixes_keep_clients_apart),
    ]
}

/// Has each lock's task raise a counter, with no other protection.
async fn count(locks: Vec<Lock>, rounds: usize) -> Result<()> {
    let (counter, expected) = (Arc::new(AtomicUsize::new(0)), locks.len() * rounds);
    try_join_all(locks.into_iter().map(|lock| {
        let counter = counter.clone();
        Task::spawn(async move {
            for _ in 0..rounds {
                let guard = lock.lock().await?;
                let read = counter.load(SeqCst);
                sleep(GAP).await;
                counter.store(read + 1, SeqCst);
                guard.unlock().await?;
            }
            anyhow::Ok(())
        })
    }))
    .await?;
    let counted = counter.load(SeqCst);
    ensure!(counted == expected, "the counter is {counted} after {expected} steps");
    Ok(())
}

async fn tasks_of_one_client_take_turns(cx: &Context) -> Result<()> {
    count(vec![cx.client(LONG).await?.lock(&cx.name("a")); 100], 1).await
}

async fn separate_clients_take_turns(cx: &Context) -> Result<()> {
    let clients = try_join_all((0..5).map(|_| cx.client(LONG))).await?;
    count(clients.iter().map(|client| client.lock(&cx.name("a"))).collect(), 10).await
}

async fn separate_processes_take_turns(cx: &Context) -> Result<()> {
    let (file, rounds) = (tempfile::NamedTempFile::new()?, 15);
    let arguments = (cx.url(LONG), cx.kind(), cx.name("a"), file.path(), rounds);
    let mut children = (0..3).map(|_| cx.child(COUNTER, &arguments)).collect::<Result<Vec<_>>>()?;
    for child in &mut children {
        soon("a child process to connect", child.line()).await?;
    }
    try_join_all(children.iter_mut().map(async |child| {
        child.send("go").await?;
        child.line().await
    }))
    .await?;
    let tokens = std::fs::read_to_string(file.path())?;
    let tokens = tokens.lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    ensure!(tokens.len() == 3 * rounds, "{} of {} writes are left", tokens.len(), 3 * rounds);
    let rose = tokens.is_sorted_by(|earlier, later| earlier < later).then_some(());
    rose.with_context(|| format!("the tokens were {tokens:?}")).context(Promise::Fencing)
}

async fn count_in_file(mut parent: Parent) -> Result<()> {
    let (url, kind, name, file, rounds): (String, Kind, String, PathBuf, u32) =
        parent.arguments()?;
    let client = parent.connect(&url).await?;
    println!("connected");
    parent.line().await?;
    for _ in 0..rounds {
        let guard = client.lock_as(kind, &name).lock().await?;
        let read = std::fs::read_to_string(&file)?;
        sleep(GAP).await;
        std::fs::write(&file, format!("{read}{}\n", guard.token()))?;
        guard.unlock().await?;
    }
    client.close().await?;
    println!("done");
    Ok(())
}

async fn a_held_lock_is_busy_until_it_is_released(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (a, b) = (cx.client(LONG).await?.lock(&name), cx.client(LONG).await?.lock(&name));
    let guard = a.take_now().await?;
    a.expect_busy("its own client holds it").await?;
    b.expect_busy("another client holds it").await?;

    let (patience, start) = (Duration::from_millis(200), Instant::now());
    ensure!(soon("a timed try", b.try_lock_for(patience)).await?.is_none(), "a timed try got in");
    let waited = start.elapsed();
    ensure!(patience <= waited && waited <= patience + SLACK, "a try for 200 ms took {waited:?}");

    ensure!(guard.is_held(), "the tries of others cost the holder its lock");
    guard.unlock().await?;
    drop(b.take_now().await.context(Promise::HonestErrors)?);
    a.expect_freed().await.context("a guard was dropped").context(Promise::NoOrphans)
}

async fn a_waiter_that_leaves_lets_nobody_in(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let guard = cx.client(LONG).await?.lock(&name).take().await?;
    let leaver = cx.enqueue(&cx.client(LONG).await?.lock(&name), 1).await?;
    let last = cx.enqueue(&cx.client(LONG).await?.lock(&name), 2).await?;
    leaver.cancel().await;
    cx.queued(&name, 2).await?;
    cx.observer().await?.lock(&name).expect_busy("its holder has not released it").await?;
    ensure!(!last.is_finished(), "a wait ended when the waiter before it left");
    guard.unlock().await?;
    soon("the waiter behind one that left", last).await.context(Promise::Prompt).map(drop)
}

async fn tokens_rise_across_releases_and_clients(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let mut last = None;
    for _ in 0..3 {
        let client = cx.client(LONG).await?;
        for _ in 0..4 {
            let guard = client.lock(&name).take().await?;
            let token = Some(guard.token());
            ensure!(token > last, "{token:?} came after {last:?}");
            last = token;
            guard.unlock().await?;
        }
        client.close().await?;
    }
    Ok(())
}

async fn waiters_are_served_in_order_of_arrival(cx: &Context) -> Result<()> {
    cx.need(Feature::Order)?;
    let name = cx.name("a");
    let clients = try_join_all((0..3).map(|_| cx.client(LONG))).await?;
    let mut guard = clients[0].lock(&name).take().await?;
    let mut waiters = Vec::new();
    for client in [2, 0, 1, 1, 2, 0] {
        waiters.push(cx.enqueue(&clients[client].lock(&name), 1 + waiters.len()).await?);
    }
    while !waiters.is_empty() {
        guard.unlock().await?;
        let (next, place, _) = within(PATIENCE, "a waiter", select_all(&mut waiters)).await?;
        ensure!(place == 0, "a waiter got in before {place} that had come earlier");
        waiters.remove(0);
        guard = next?;
    }
    Ok(())
}

async fn a_try_does_not_jump_the_queue(cx: &Context) -> Result<()> {
    cx.need(Feature::Order)?;
    let name = cx.name("a");
    let (a, b) = (cx.client(LONG).await?.lock(&name), cx.client(LONG).await?.lock(&name));
    for _ in 0..5 {
        let guard = a.take().await?;
        let waiter = cx.enqueue(&b, 1).await?;
        guard.unlock().await?;
        a.expect_busy("a waiter had come before it").await?;
        soon("the waiter", waiter).await?.unlock().await?;
    }
    Ok(())
}

async fn a_release_wakes_the_next_waiter(cx: &Context) -> Result<()> {
    cx.need(Feature::Prompt)?;
    let name = cx.name("a");
    let (a, b) = (cx.client(LONG).await?.lock(&name), cx.client(LONG).await?.lock(&name));
    let mut guard = a.take().await?;
    for next in [&b, &a, &a, &b] {
        let waiter = cx.enqueue(next, 1).await?;
        guard.unlock().await?;
        guard = within(SLACK, "the waiter to wake", waiter).await??;
    }
    Ok(())
}

async fn run_holds_the_lock_for_its_work(cx: &Context) -> Result<()> {
    let name = cx.name("a");
    let (a, b) = (cx.client(LONG).await?.mutex(&name), cx.client(LONG).await?.mutex(&name));
    let work = a.run(async |grant| (grant.is_held(), b.try_run(async |_| ()).await, grant));
    let (held, inner, grant) = soon("run", work).await?;
    ensure!(held && inner?.is_none(), "the work did not have the lock to itself");
    ensure!(!grant.is_held(), "the grant outlived the work");
    ensure!(b.try_run(async |_| 7).await? == Some(7), "the lock was not released after the work");
    Ok(())
}

async fn similar_names_are_independent(cx: &Context) -> Result<()> {
    let endings = [
        "a/b",
        "a",
        "A",
        "a ",
        " a",
        "ab",
        "a/",
        "a%2Fb",
        "a:b",
        "a\0",
        "a\0b",
        "\u{e4}",
        "a\u{308}",
        "a*",
        "a%",
        "a_",
        "{a}",
        "a}",
        "ss",
        "\u{df}",
        "1",
        "01",
        "1.0",
        "\u{1f512}",
        "\u{1f513}",
    ];
    let (a, b) = (cx.client(LONG).await?, cx.client(LONG).await?);
    let names = endings.map(|ending| cx.name(ending));
    let mut guards = Vec::new();
    for name in &names {
        guards.push(a.lock(name).take_now().await.context("only other names are held")?);
    }
    // Each release frees its own name, and leaves the rest held.
    for guard in guards {
        let lock = b.lock(guard.name());
        lock.expect_busy("only other names were released").await?;
        guard.unlock().await?;
        lock.take_now().await.context("only other names are held")?.unlock().await?;
    }
    Ok(())
}

async fn prefixes_keep_clients_apart(cx: &Context) -> Result<()> {
    if cx.setup().is_ok_and(|setup| setup.secured()) {
        return Err(skip("the user's rights cover only the default prefix"));
    }
    let name = cx.name("a");
    let mutex =
        async |prefix| anyhow::Ok(cx.connect(&with(&cx.url(LONG), prefix)).await?.mutex(&name));
    let _first = soon("a lock", mutex("prefix=/first/").await?.lock()).await?;
    let second = mutex("prefix=/second/").await?.try_lock().await?;
    ensure!(second.is_some(), "a lock under one prefix blocks its name under another");
    let again = mutex("prefix=/first/").await?.try_lock().await?;
    ensure!(again.is_none(), "two clients with one prefix do not share a lock");
    Ok(())
}
