//! Several locks at once.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, MultiGuard};
use futures_util::future::try_join_all;
use proptest::collection::vec;

use super::checks::expect_error;
use super::model::sequences;
use crate::harness::{Case, Context, LONG, Load, Parent, Promise, Role, SHORT, SLACK};
use crate::harness::{case, recovery, role, soon, within};
use crate::proxy::Direction;

pub(super) const HOLDER: Role = role!(hold_all);

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(Exclusion, each_name_is_taken_once_with_a_token_of_its_own),
        case!(Admission, opposite_orders_do_not_deadlock).load(Load::Brisk),
        case!(NoOrphans, a_failed_or_dropped_call_releases_what_it_took),
        case!(ToldFirst, all_is_lost_with_any_part),
        case!(ToldFirst, a_holder_that_is_cut_off_is_told_first),
        case!(Recovery, a_killed_holder_frees_every_name_within_one_lease),
        case!(Admission, random_sets_agree_with_the_model).load(Load::Brisk),
    ]
}

fn names(cx: &Context) -> [String; 3] {
    ["a", "b", "c"].map(|name| cx.name(name))
}

fn noted(cx: &Context, all: MultiGuard) -> MultiGuard {
    all.guards().iter().for_each(|guard| cx.note(guard));
    all
}

async fn each_name_is_taken_once_with_a_token_of_its_own(cx: &Context) -> Result<()> {
    let ([a, b, c], client, rival) = (names(cx), cx.client(LONG).await?, cx.observer().await?);
    let all = noted(cx, soon("lock_all", client.lock_all([&c, &a, &b, &a])).await?);
    ensure!(all.guards().len() == 3 && all.is_held(), "three names gave {all:?}");
    for name in [&a, &b, &c] {
        ensure!(all.token(name).is_some(), "{name:?} has no token");
        rival.lock(name).expect_busy("it is one of several that are held").await?;
    }
    all.unlock().await?;
    for name in [&a, &b, &c] {
        rival.lock(name).take_now().await?.unlock().await?;
    }
    Ok(())
}

async fn opposite_orders_do_not_deadlock(cx: &Context) -> Result<()> {
    let [a, b, c] = &names(cx);
    let callers = [[a, b, c], [c, b, a], [b, a, c]].map(async |order| {
        let client = cx.client(LONG).await?;
        for _ in 0..5 {
            noted(cx, soon("lock_all", client.lock_all(order)).await?).unlock().await?;
        }
        anyhow::Ok(())
    });
    try_join_all(callers).await.map(drop)
}

async fn a_failed_or_dropped_call_releases_what_it_took(cx: &Context) -> Result<()> {
    let (names, client, rival) = (names(cx), cx.client(LONG).await?, cx.observer().await?);
    let _last = rival.lock(&names[2]).take().await?;
    for patience in [Duration::ZERO, Duration::from_millis(100)] {
        let all = soon("a try", client.try_lock_all_for(&names, patience)).await?;
        ensure!(all.is_none(), "a try got a name that is held");
        for name in &names[..2] {
            rival.lock(name).take_now().await.context("a try failed")?.unlock().await?;
        }
    }
    tokio::select! {
        all = client.lock_all(&names) => anyhow::bail!("a wait for a held name gave {all:?}"),
        queued = cx.queued(&names[2], 2) => queued?,
    }
    for name in &names[..2] {
        rival.lock(name).expect_freed().await.context("a wait was dropped")?;
    }
    Ok(())
}

async fn all_is_lost_with_any_part(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (names, client) = (names(cx), cx.client(SHORT).await?);
    let all = noted(cx, soon("lock_all", client.lock_all(&names)).await?);
    cx.observer().await?.revoke(&names[1]).await?;
    within(client.ttl() / 4 + SLACK, "the holder to be told", all.lost()).await?;
    ensure!(!all.is_held() && all.valid_for().is_zero(), "it is held without one of its parts");
    expect_error("its unlock", all.unlock().await, ErrorKind::Lost).map(drop)
}

async fn a_holder_that_is_cut_off_is_told_first(cx: &Context) -> Result<()> {
    let (names, (client, proxy)) = (names(cx), cx.proxied(SHORT).await?);
    let all = noted(cx, soon("lock_all", client.lock_all(&names)).await?);
    let rival = cx.observer().await?.lock(&names[1]);
    proxy.silence(Direction::Both);
    let _part = rival.take_within(recovery(client.profile())).await.context(Promise::Recovery)?;
    ensure!(!all.is_held(), "it is held, though another has one of its names");
    Ok(())
}

async fn a_killed_holder_frees_every_name_within_one_lease(cx: &Context) -> Result<()> {
    let names = names(cx);
    let mut holder = cx.child(HOLDER, &(cx.url(SHORT), &names))?;
    soon("a child process to get the locks", holder.line()).await?;
    let client = cx.client(SHORT).await?;
    holder.kill().await?;
    Ok(within(recovery(client.profile()), "every name", client.lock_all(&names))
        .await?
        .map(drop)?)
}

async fn hold_all(mut parent: Parent) -> Result<()> {
    let (url, names): (String, Vec<String>) = parent.arguments()?;
    let _all = parent.connect(&url).await?.lock_all(names).await?;
    println!("held");
    parent.line().await.map(drop)
}

/// A step is a client's number and some names. It tries for them, or releases what the client has.
async fn random_sets_agree_with_the_model(cx: &Context) -> Result<()> {
    let clients = try_join_all((0..3).map(|_| cx.client(LONG))).await?;
    let steps = sequences((0..clients.len(), vec(0..5u8, 1..4)))?.concat();
    let mut held: Vec<Option<MultiGuard>> = clients.iter().map(|_| None).collect();
    for (done, (client, wanted)) in steps.iter().enumerate() {
        if let Some(all) = held[*client].take() {
            all.unlock().await?;
            continue;
        }
        let wanted: Vec<_> = wanted.iter().map(|name| cx.name(&name.to_string())).collect();
        let guards = held.iter().flatten().flat_map(MultiGuard::guards);
        let taken: BTreeSet<_> = guards.map(|guard| guard.name()).collect();
        let free = wanted.iter().all(|name| !taken.contains(name.as_str()));
        let all = soon("a try", clients[*client].try_lock_all(&wanted)).await?;
        ensure!(all.is_some() == free, "(client, names) {:?} gave {all:?}", &steps[..=done]);
        held[*client] = all.map(|all| noted(cx, all));
    }
    Ok(())
}
