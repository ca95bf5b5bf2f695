//! One leader, and those who watch.

use anyhow::{Context as _, Result, ensure};
use dlock_core::{ErrorKind, Feature, Guard, Leader};
use futures_util::{Stream, StreamExt};
use tokio::time::sleep;

use super::checks::expect_error;
use super::for_every_kind;
use crate::harness::{Case, Context, Kind, LONG, PATIENCE, Promise, SHORT};
use crate::harness::{case, soon, within};

pub(super) fn cases() -> Vec<Case> {
    let cases = [
        case!(Inspection, observers_read_the_leaders_value_and_token),
        case!(Inspection, observers_stream_each_change_of_leader),
        case!(HonestErrors, an_observer_reports_an_outage_and_goes_on),
        case!(Recovery, a_campaign_outlasts_an_outage),
    ];
    [&cases.map(|case| case.kind(Kind::Leader))[..], &for_every_kind(Kind::Leader)].concat()
}

fn is(leader: Option<&Leader>, value: &str, term: &Guard) -> bool {
    leader.is_some_and(|leader| leader.value == value && leader.token == term.token())
}

async fn observers_read_the_leaders_value_and_token(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let name = cx.name("a");
    let (election, watched) =
        (cx.client(LONG).await?.election(&name), cx.observer().await?.election(&name));
    for value in ["node 1:8080", "", " '\"\\\0\r\n\u{1f451} ", &"\u{e4}".repeat(512)] {
        ensure!(watched.leader().await?.is_none(), "there is a leader with no candidate");
        let term = soon("a campaign", election.campaign(value)).await?;
        let leader = watched.leader().await?;
        ensure!(is(leader.as_ref(), value, &term), "{term:?} with {value:?} shows as {leader:?}");
        term.unlock().await?;
    }
    let too_long = election.campaign("a".repeat(1025)).await;
    expect_error("a value of 1,025 bytes", too_long, ErrorKind::InvalidInput).map(drop)
}

async fn next(
    news: &mut (impl Stream<Item = dlock_core::Result<Option<Leader>>> + Unpin),
) -> Result<dlock_core::Result<Option<Leader>>> {
    within(PATIENCE, "news of the leader", news.next()).await?.context("the stream ended")
}

async fn observers_stream_each_change_of_leader(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, client) = (cx.name("a"), cx.client(LONG).await?);
    let mut news = cx.client(SHORT).await?.election(&name).observe();
    ensure!(next(&mut news).await??.is_none(), "there is a leader with no candidate");

    let first = soon("a campaign", client.election(&name).campaign("first")).await?;
    let second = cx.enqueue(&client.lock(&name), 1).await?;
    let leader = next(&mut news).await??;
    ensure!(is(leader.as_ref(), "first", &first), "the first leader shows as {leader:?}");

    first.unlock().await?;
    let second = soon("the second candidate", second).await?;
    let leader = next(&mut news).await??;
    ensure!(is(leader.as_ref(), Kind::CANDIDATE, &second), "the second shows as {leader:?}");

    second.unlock().await?;
    ensure!(next(&mut news).await??.is_none(), "a leader that resigned still shows");
    Ok(())
}

async fn an_observer_reports_an_outage_and_goes_on(cx: &Context) -> Result<()> {
    cx.need(Feature::Inspection)?;
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let term = cx.observer().await?.lock(&name).take().await?;
    let mut news = client.election(&name).observe();
    ensure!(next(&mut news).await??.is_some(), "the leader does not show");
    proxy.refuse();
    expect_error("observing during an outage", next(&mut news).await?, ErrorKind::Unavailable)?;
    proxy.heal();
    let leader = next(&mut news).await?.context(Promise::Recovery)?;
    ensure!(is(leader.as_ref(), Kind::CANDIDATE, &term), "after the outage it shows {leader:?}");
    Ok(())
}

async fn a_campaign_outlasts_an_outage(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let term = cx.observer().await?.lock(&name).take().await?;
    let candidate = cx.enqueue(&client.lock(&name), 1).await?;
    proxy.refuse();
    term.unlock().await?;
    sleep(2 * client.ttl()).await;
    ensure!(!candidate.is_finished(), "a campaign ended during an outage");
    proxy.heal();
    soon("the campaign", candidate).await.map(drop)
}
