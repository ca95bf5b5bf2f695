//! Starts a throwaway set-up, prints its URL, and runs until it is interrupted.

use anyhow::{Result, bail};
use dlock_conformance::server::Setup;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name] = &args[..] else { bail!("usage: dlock-serve SETUP") };
    // Listening from the start lets an early signal end in a clean stop too.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let servers = Setup::named(name)?.start().await?;
    println!("{}", servers.dev_url());
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    servers.stop().await
}
