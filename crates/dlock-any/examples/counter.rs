//! Ten clients raise one counter under a lock.
//!
//! `cargo run --example counter [URL]`, on `memory://` if no URL is given.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;

const CLIENTS: u64 = 10;
const STEPS: u64 = 20;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let counter = AtomicU64::new(0);

    let client = async |number| {
        let locks = dlock_any::connect(&url).await?;
        let mut tokens = Vec::new();
        for _ in 0..STEPS {
            let guard = locks.mutex("counter").lock().await?;
            // Without the lock, another client would read the same value during this pause.
            let value = counter.load(SeqCst);
            tokio::time::sleep(Duration::from_millis(1)).await;
            counter.store(value + 1, SeqCst);
            tokens.push(guard.token().get());
            guard.unlock().await?;
        }
        println!("client {number}: tokens {:?} ... {}", &tokens[..3], tokens[tokens.len() - 1]);
        locks.close().await
    };
    try_join_all((0..CLIENTS).map(client)).await?;

    let (count, expected) = (counter.into_inner(), CLIENTS * STEPS);
    println!("counter = {count}, expected {expected}");
    anyhow::ensure!(count == expected, "an increment was lost");
    Ok(())
}
