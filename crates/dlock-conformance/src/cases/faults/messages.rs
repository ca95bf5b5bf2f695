//! Single messages that are lost, or late.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dlock_core::ErrorKind;
use tokio::time::sleep;

use crate::cases::checks::{keep, struck};
use crate::harness::{Case, Context, LONG, Load, PATIENCE, Promise, SHORT, SLACK};
use crate::harness::{case, recovery, release, soon, within};

/// How far the cut sweeps go, if a lock takes that many messages.
const MOST_MESSAGES: u64 = 16;

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(NoOrphans, a_lost_reply_never_makes_a_claim_wait_for_itself).load(Load::Brisk),
        case!(NoOrphans, a_lost_reply_to_a_release_is_no_loss),
        case!(NoOrphans, a_lost_withdrawal_is_repeated),
        case!(NoOrphans, a_late_release_spares_the_newer_claim),
        case!(NoOrphans, a_late_acquire_lasts_at_most_one_lease),
        case!(ToldFirst, a_late_renewal_revives_nothing),
        case!(NoOrphans, a_holder_may_be_cut_after_every_message).load(Load::Brisk),
        case!(NoOrphans, a_waiter_may_be_cut_after_every_message),
        case!(Prompt, a_release_during_a_waiters_arrival_is_not_missed),
        case!(Prompt, a_release_while_the_waiter_is_away_is_not_missed),
    ]
}

async fn a_lost_reply_never_makes_a_claim_wait_for_itself(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let (lock, rival) = (client.lock(&name), cx.observer().await?.lock(&name));
    for waits in [true, false, true, false] {
        let before = proxy.counts().intercepted;
        proxy.drop_reply();
        let guard = match waits {
            true => Some(lock.take().await?),
            false => match within(PATIENCE, "a try", lock.try_lock()).await? {
                Err(error) if error.kind() == ErrorKind::Unavailable => None,
                answer => Some(answer?.context("a try was busy against its own claim")?),
            },
        };
        struck(&proxy, before).await?;
        proxy.heal();
        if let Some(guard) = guard {
            keep(cx, &guard, Duration::ZERO).await?;
            release(guard).await?;
        }
        rival.expect_freed().await?;
        cx.warm_up(&client).await?;
    }
    Ok(())
}

async fn a_lost_reply_to_a_release_is_no_loss(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let guard = client.lock(&name).take().await?;
    proxy.drop_reply();
    release(guard).await?;
    struck(&proxy, 0).await?;
    cx.observer().await?.lock(&name).expect_freed().await
}

async fn a_lost_withdrawal_is_repeated(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let rival = cx.observer().await?.lock(&name);
    let guard = rival.take().await?;
    let waiter = cx.enqueue(&client.lock(&name), 1).await?;
    proxy.refuse();
    waiter.cancel().await;
    guard.unlock().await?;
    sleep(Duration::from_millis(300)).await;
    proxy.heal();
    rival.expect_freed().await
}

async fn a_late_release_spares_the_newer_claim(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let lock = client.lock(&name);
    for successor in [&lock, &cx.observer().await?.lock(&name)] {
        let (guard, before) = (lock.take().await?, proxy.counts().intercepted);
        proxy.detain_request();
        release(guard).await?;
        struck(&proxy, before).await?;
        proxy.heal();
        let newer = successor.take_within(PATIENCE).await?;
        proxy.deliver_late().await;
        keep(cx, &newer, Duration::ZERO).await.context("a release arrived late")?;
        newer.unlock().await.context("a release arrived late")?;
    }
    Ok(())
}

async fn a_late_acquire_lasts_at_most_one_lease(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    // Where claims share a lease, this one keeps it alive under the orphan.
    let _other = client.lock(&cx.name("other")).take().await?;
    let rival = cx.observer().await?.lock(&name);
    for held in [true, false] {
        let before = proxy.counts().intercepted;
        proxy.detain_request();
        let guard = client.lock(&name).take().await?;
        struck(&proxy, before).await?;
        proxy.heal();
        release(guard).await?;

        let newer = rival.take_within(PATIENCE).await?;
        if held {
            proxy.deliver_late().await;
            keep(cx, &newer, Duration::ZERO).await?;
            newer.unlock().await?;
        } else {
            newer.unlock().await?;
            proxy.deliver_late().await;
        }
        rival.take_within(recovery(client.profile())).await?.unlock().await?;
    }
    Ok(())
}

async fn a_late_renewal_revives_nothing(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let rival = cx.observer().await?.lock(&name);
    let guard = client.lock(&name).take().await?;
    proxy.detain_request();
    struck(&proxy, 0).await?;
    proxy.refuse();
    let next = rival.take_within(recovery(client.profile())).await.context(Promise::Recovery)?;
    next.unlock().await?;
    proxy.deliver_late().await;
    rival.take_now().await.context("a renewal arrived after its claim had ended")?.unlock().await?;
    proxy.heal();
    cx.warm_up(&client).await?;
    ensure!(!guard.is_held(), "a lost guard came back");
    Ok(())
}

async fn a_holder_may_be_cut_after_every_message(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(LONG).await?);
    let (lock, rival) = (client.lock(&name), cx.observer().await?.lock(&name));
    for messages in 0..MOST_MESSAGES {
        let before = proxy.counts().intercepted;
        proxy.cut_after(messages);
        let step = async {
            let guard = lock.take().await?;
            keep(cx, &guard, Duration::ZERO).await?;
            release(guard).await?;
            rival.expect_freed().await?;
            proxy.heal();
            cx.warm_up(&client).await
        };
        step.await.with_context(|| format!("with a cut after {messages} messages"))?;
        if proxy.counts().intercepted == before {
            ensure!(messages > 0, "a lock took no message");
            break;
        }
    }
    Ok(())
}

/// The lease is short, because a cut may cost a wake-up, and that costs a round.
async fn a_waiter_may_be_cut_after_every_message(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let (lock, rival) = (client.lock(&name), cx.observer().await?.lock(&name));
    for messages in 0..MOST_MESSAGES / 2 {
        let step = async {
            let guard = rival.take_within(PATIENCE).await?;
            proxy.cut_after(messages);
            let waiter = cx.enqueue(&lock, 1).await?;
            guard.unlock().await?;
            release(soon("the waiter", waiter).await?).await?;
            proxy.heal();
            cx.warm_up(&client).await
        };
        step.await.with_context(|| format!("with a cut after {messages} messages"))?;
    }
    struck(&proxy, 0).await
}

async fn a_release_during_a_waiters_arrival_is_not_missed(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(SHORT).await?);
    let (lock, rival) = (client.lock(&name), cx.observer().await?.lock(&name));
    let hop = Duration::from_millis(5);
    proxy.delay(hop);
    for hops in 0..8 {
        let guard = rival.take_within(PATIENCE).await?;
        let waiter = lock.start();
        sleep(hop * hops).await;
        guard.unlock().await?;
        release(within(client.ttl() / 4 + SLACK, "the waiter", waiter).await??).await?;
    }
    Ok(())
}

async fn a_release_while_the_waiter_is_away_is_not_missed(cx: &Context) -> Result<()> {
    let (name, (client, proxy)) = (cx.name("a"), cx.proxied(2 * SHORT).await?);
    let guard = cx.observer().await?.lock(&name).take().await?;
    let waiter = cx.enqueue(&client.lock(&name), 1).await?;
    proxy.refuse();
    guard.unlock().await?;
    sleep(Duration::from_millis(100)).await;
    proxy.heal();
    Ok(within(client.ttl() / 4 + SLACK, "the waiter", waiter).await?.map(drop)?)
}
