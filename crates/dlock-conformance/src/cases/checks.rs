//! Steps that several groups share.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use dlock_core::{Error, ErrorKind, Guard};
use tokio::time::sleep;

use crate::harness::{Context, Kind, Lock, PATIENCE, eventually};
use crate::proxy::Proxy;

/// Fails unless the guard stays valid, and its lock busy, for this long.
pub(super) async fn keep(cx: &Context, guard: &Guard, time: Duration) -> Result<()> {
    let (rival, start) = (cx.observer().await?.lock_as(Kind::Mutex, guard.name()), Instant::now());
    loop {
        rival.expect_busy("it is held").await?;
        if !guard.is_held() {
            bail!("after {:.1?} the lock was lost: {}", start.elapsed(), guard.lost().await);
        }
        if start.elapsed() >= time {
            return Ok(());
        }
        sleep(time / 10).await;
    }
}

/// Fails unless the result of `what` is an error of this kind, which it gives.
pub(super) fn expect_error<T: Debug>(
    what: &str,
    result: dlock_core::Result<T>,
    kind: ErrorKind,
) -> Result<Error> {
    match result {
        Err(error) if error.kind() == kind => Ok(error),
        other => bail!("{what} gave {other:?}, and not the error {kind:?}"),
    }
}

/// Fails unless a new grant has at least half its lease, less the moments since it came.
pub(super) fn expect_fresh(guard: &Guard, ttl: Duration) -> Result<()> {
    let left = guard.valid_for();
    ensure!(ttl * 2 / 5 <= left && left < ttl, "a new guard is valid for {left:?} of {ttl:?}");
    Ok(())
}

/// Takes all permits but one, so that a semaphore has room for one more holder, like other locks.
pub(super) async fn fill(cx: &Context, name: &str) -> Result<Vec<Guard>> {
    let mut guards = Vec::new();
    if let Kind::Permit(permits) = cx.kind() {
        for _ in 1..permits {
            guards.push(cx.observer().await?.lock(name).take().await?);
        }
    }
    Ok(guards)
}

/// The lock that waits for one of the case's kind, on the client that meets no fault.
pub(super) async fn rival(cx: &Context, name: &str) -> Result<Lock> {
    Ok(cx.observer().await?.lock_as(cx.kind().rival(), name))
}

/// Waits until the proxy has intercepted more than `before` messages: a fault that never struck
/// would prove nothing.
pub(super) async fn struck(proxy: &Proxy, before: u64) -> Result<()> {
    let struck = async || Ok((proxy.counts().intercepted > before).then_some(()));
    eventually(PATIENCE, "the fault to strike", struck).await
}
