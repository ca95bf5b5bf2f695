//! A contender in another process, to kill or to stop.

use anyhow::{Result, anyhow};
use dlock_core::Guard;
use futures_util::future::select_all;

use crate::harness::{Child, Context, Kind, Parent, Promise, Role, SHORT, role, soon};

pub(super) const PEER: Role = role!(contend);

/// Starts a process with a short lease that makes a claim on each of `names`.
pub(super) async fn start(cx: &Context, kind: Kind, names: &[&str]) -> Result<Child> {
    let mut child = cx.child(PEER, &(cx.url(SHORT), kind, names))?;
    soon("a child process to connect", child.line()).await?;
    Ok(child)
}

/// Starts a process that holds `name`, and gives its token.
pub(super) async fn holding(cx: &Context, name: &str) -> Result<(Child, u64)> {
    let mut child = start(cx, cx.kind(), &[name]).await?;
    let token = soon("a child process to get the lock", child.line()).await?.parse()?;
    Ok((child, token))
}

/// Fails unless the guard's token would fence off a process that had `token`.
pub(super) fn expect_after(token: u64, guard: &Guard) -> Result<()> {
    if guard.token().get() > token {
        return Ok(());
    }
    Err(anyhow!("token {} came after {token}", guard.token()).context(Promise::Fencing))
}

/// Prints the token of its first grant. At the first line that it reads, it says whether that grant
/// is held, unlocks, and says how that went.
async fn contend(mut parent: Parent) -> Result<()> {
    let (url, kind, names): (String, Kind, Vec<String>) = parent.arguments()?;
    let client = parent.connect(&url).await?;
    let waits = select_all(names.iter().map(|name| client.lock_as(kind, name).start()));
    println!("connected");
    let (guard, _, _others) = waits.await;
    let guard = guard?;
    println!("{}", guard.token());
    parent.line().await?;
    println!("{}", guard.is_held());
    println!("{:?}", guard.unlock().await.map_err(|error| error.kind()));
    let _ = client.close().await;
    println!("closed");
    Ok(())
}
