//! Seeing and revoking the claims of others.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, Guard, LossReason, Mode};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use super::checks::{expect_error, keep};
use crate::harness::{Case, Context, Kind, LONG, Load, PATIENCE, Promise, SHORT, SLACK};
use crate::harness::{case, eventually, recovery, skip, soon, with, within};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(Inspection, status_shows_who_holds),
        case!(Inspection, status_shows_waiters_in_order),
        case!(Inspection, status_shows_every_reader).kind(Kind::Read),
        case!(Inspection, status_shows_every_permit).kind(Kind::Permit(2)),
        case!(Inspection, status_leaves_out_dead_claims),
        case!(Inspection, list_takes_its_prefix_as_text).load(Load::Brisk),
        case!(Inspection, list_pages_through_many_locks).load(Load::Heavy),
        case!(ToldFirst, a_revoked_holder_is_told_before_the_next_gets_in),
        case!(Recovery, a_revoked_holder_that_stays_ends_with_its_lease),
        case!(ToldFirst, the_holder_of_a_deleted_claim_is_told),
        case!(HonestErrors, without_inspection_a_status_is_unsupported),
    ]
}

async fn status_shows_who_holds(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, observer) = (cx.name("a"), cx.observer().await?);
    ensure!(observer.status(&name).await?.is_empty(), "a name never used has claims");
    ensure!(observer.revoke(&name).await?.is_empty(), "a name never used has holders to revoke");

    let client = cx.connect(&with(&cx.url(LONG), "label=night%20job%0A%27%C3%A4")).await?;
    let start = SystemTime::now() - Duration::from_millis(1);
    let guard = client.lock(&name).take().await?;
    let entries = observer.status(&name).await?;
    let right = matches!(&entries[..], [entry] if entry.held
        && !entry.revoked
        && entry.mode == Mode::Exclusive
        && entry.token == Some(guard.token())
        && entry.since.is_some_and(|since| (start..=SystemTime::now()).contains(&since))
        && entry.holder.as_ref().is_some_and(|holder| holder.pid == std::process::id()
            && holder.label == "night job\n'\u{e4}"
            && !holder.host.is_empty()));
    ensure!(right, "{guard:?} shows as {entries:?}");
    guard.unlock().await?;
    ensure!(observer.status(&name).await?.is_empty(), "a released lock has claims");
    Ok(())
}

async fn status_shows_waiters_in_order(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    cx.need(Feature::Order)?;
    let (name, observer) = (cx.name("a"), cx.observer().await?);
    let _guard = observer.lock(&name).take().await?;
    let mut waiters = Vec::new();
    for label in ["c", "a", "b"] {
        let client = cx.connect(&with(&cx.url(LONG), &format!("label={label}"))).await?;
        waiters.push(cx.enqueue(&client.lock(&name), 1 + waiters.len()).await?);
    }
    let entries = observer.status(&name).await?;
    let seen = entries.iter().map(|entry| (entry.held, entry.holder.as_ref().map(|by| &*by.label)));
    let expected = [(true, Some("")), (false, Some("c")), (false, Some("a")), (false, Some("b"))];
    ensure!(seen.eq(expected), "a holder and the waiters c, a and b show as {entries:?}");
    Ok(())
}

async fn status_shows_every_reader(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, observer) = (cx.name("a"), cx.observer().await?);
    let guards = [observer.lock(&name).take().await?, observer.lock(&name).take().await?];
    let entries = observer.status(&name).await?;
    let seen = entries.iter().filter(|entry| entry.held && entry.mode == cx.kind().mode());
    let mut tokens = (
        Vec::from_iter(seen.map(|entry| entry.token)),
        guards.each_ref().map(|guard| Some(guard.token())),
    );
    tokens.0.sort();
    tokens.1.sort();
    ensure!(tokens.0 == tokens.1, "{guards:?} show as {entries:?}");
    Ok(())
}
use self::status_shows_every_reader as status_shows_every_permit;

async fn status_leaves_out_dead_claims(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let (observer, _guard) = (cx.observer().await?, client.lock(&name).take().await?);
    proxy.refuse();
    let gone = async || Ok(observer.status(&name).await?.is_empty().then_some(()));
    eventually(recovery(client.profile()), "a dead claim to leave the status", gone).await?;
    let listed = observer.list(&name).try_next().await?;
    ensure!(listed.is_none(), "a dead claim is listed: {listed:?}");
    Ok(())
}

async fn listed(cx: &Context, prefix: &str) -> Result<BTreeSet<String>> {
    let names = cx.observer().await?.list(prefix).map_ok(|lock| lock.name);
    within(3 * PATIENCE, "a list", names.try_collect()).await?.context("a list failed")
}

async fn list_takes_its_prefix_as_text(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let client = cx.client(LONG).await?;
    let endings =
        ["a", "ab", "a/b", "a%b", "a_b", "a*b", "a?b", "a[b]", "a\\b", "a b", "A", "\u{e4}", "b"];
    let names = endings.map(|ending| cx.name(ending));
    let locks = names.each_ref().map(|name| client.lock(name));
    let _guards = try_join_all(locks.iter().map(|lock| lock.take())).await?;
    for start in ["", "a", "a/", "a%", "a_", "a*", "a?", "a[", "a\\", "a ", "A", "\u{e4}", "c"] {
        let prefix = cx.name(start);
        let expected: BTreeSet<_> =
            names.iter().filter(|name| name.starts_with(&prefix)).cloned().collect();
        let found = listed(cx, &prefix).await?;
        ensure!(found == expected, "the list for {prefix:?} is {found:?}, not {expected:?}");
    }
    Ok(())
}

async fn list_pages_through_many_locks(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (stem, client) = (cx.name("n"), cx.client(LONG).await?);
    let names: BTreeSet<_> = (0..1100).map(|number| format!("{stem}{number}")).collect();
    let guards =
        try_join_all(names.iter().map(async |name| client.lock(name).lock().await)).await?;
    let found = listed(cx, &stem).await?;
    ensure!(found == names, "the list has {} of {} locks", found.len(), names.len());
    Ok(try_join_all(guards.into_iter().map(Guard::unlock)).await.map(drop)?)
}

async fn a_revoked_holder_is_told_before_the_next_gets_in(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, client, observer) =
        (cx.name("a"), cx.client(2 * SHORT).await?, cx.observer().await?);
    let guard = client.lock(&name).take().await?;
    let waiter = cx.enqueue(&observer.lock(&name), 1).await?;
    let asked = observer.revoke(&name).await?;
    ensure!(asked.len() == 1 && asked[0].token == Some(guard.token()), "it revoked {asked:?}");
    let entries = observer.status(&name).await?;
    ensure!(entries.first().is_some_and(|entry| entry.revoked), "it shows as {entries:?}");

    let reason = within(client.ttl() / 4 + SLACK, "the holder to be told", guard.lost()).await?;
    ensure!(reason == LossReason::Revoked, "the holder was told that {reason}");
    observer.lock(&name).expect_busy("the revoked holder has not let go").await?;
    ensure!(!waiter.is_finished(), "a wait ended before the revoked holder let go");
    expect_error("the unlock of a revoked lock", guard.unlock().await, ErrorKind::Lost)?;
    let next = soon("the waiter", waiter).await?;
    let entries = observer.status(&name).await?;
    ensure!(entries.iter().all(|entry| !entry.revoked), "{next:?} inherited the revocation");
    Ok(())
}

async fn a_revoked_holder_that_stays_ends_with_its_lease(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, client, observer) = (cx.name("a"), cx.client(SHORT).await?, cx.observer().await?);
    let _guard = client.lock(&name).take().await?;
    observer.revoke(&name).await?;
    observer.lock(&name).take_within(recovery(client.profile())).await.map(drop)
}

async fn the_holder_of_a_deleted_claim_is_told(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, client) = (cx.name("a"), cx.client(2 * SHORT).await?);
    // Force breaks Exclusion, as its documentation says.
    let guard = soon("a lock", client.lock(&name).lock_unchecked()).await?;
    let waiter = cx.enqueue(&cx.client(2 * SHORT).await?.lock(&name), 1).await?;
    ensure!(cx.observer().await?.force_revoke(&name).await?.len() == 1, "no holder was deleted");
    let round = client.ttl() / 4 + SLACK;
    let (next, told) = tokio::join!(
        within(round, "the waiter", waiter),
        within(round, "the holder to be told", guard.lost())
    );
    let (next, reason) = (next.context(Promise::Prompt)??, told?);
    ensure!(reason == LossReason::Removed, "the holder was told that {reason}");
    super::peer::expect_after(guard.token().get(), &next)?;
    expect_error("the unlock of a deleted claim", guard.unlock().await, ErrorKind::Lost)?;
    keep(cx, &next, Duration::ZERO).await
}

async fn without_inspection_a_status_is_unsupported(cx: &Context) -> Result<()> {
    if cx.has(Feature::Inspection) {
        return Err(skip("the backend has inspection"));
    }
    let status = cx.client(LONG).await?.status(cx.name("a")).await;
    expect_error("a status", status, ErrorKind::Unsupported).map(drop)
}
