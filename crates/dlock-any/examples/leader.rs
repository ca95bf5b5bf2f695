//! Three candidates lead in turn, and each steps down after a second. An observer follows them.
//!
//! `cargo run --example leader [URL]`, on `memory://` if no URL is given.

use std::time::Duration;

use futures_util::{StreamExt, future::try_join_all};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());

    let mut changes = dlock_any::connect(&url).await?.election("scheduler").observe();
    tokio::spawn(async move {
        while let Some(change) = changes.next().await {
            match change {
                Ok(Some(leader)) => println!("observer: {} leads", leader.value),
                Ok(None) => println!("observer: nobody leads"),
                Err(error) => println!("observer: {error}"),
            }
        }
    });

    let candidate = async |node| {
        let locks = dlock_any::connect(&url).await?;
        let term = locks.election("scheduler").campaign(node).await?;
        println!("{node}: elected with token {}", term.token());
        tokio::select! {
            reason = term.lost() => println!("{node}: deposed, because {reason}"),
            () = tokio::time::sleep(Duration::from_secs(1)) => println!("{node}: stepping down"),
        }
        drop(term);
        locks.close().await
    };
    try_join_all(["node-1", "node-2", "node-3"].map(candidate)).await?;
    Ok(())
}
