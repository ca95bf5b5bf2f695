//! What only ZooKeeper has. Each test starts servers of its own.

mod faults;
mod format;
mod requests;
#[cfg(feature = "tls")]
mod secure;

use std::time::Duration;

use anyhow::{Context, Result};
use dlock_conformance::server::{Servers, Setup};
use dlock_zk::zookeeper_client::{Acls, Client, CreateMode, CreateOptions};
use dlock_zk::{Guard, Locks};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// A lease so long that no beat, renewal or expiry falls within a test.
const LONG: &str = "10m";

const PERSISTENT: CreateOptions<'_> = CreateMode::Persistent.with_acls(Acls::anyone_all());
const SEQUENTIAL: CreateOptions<'_> = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());

/// One server that never sweeps containers, so that only dlock removes them.
async fn start() -> Result<Servers> {
    let setup = Setup::named("zk")?;
    setup.with_args(["-Dznode.container.checkIntervalMs=3600000"]).start().await
}

async fn connect(servers: &Servers, ttl: &str) -> Result<Locks> {
    Ok(dlock_zk::connect(&format!("{}?ttl={ttl}", servers.url())).await?)
}

/// The driver alone, with a lease so long that it rarely pings.
async fn stranger(servers: &Servers) -> Result<Client> {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(600));
    Ok(connector.connect(&servers.addresses()[0].to_string()).await?)
}

/// A member's answer to a four-letter command.
async fn ask(servers: &Servers, member: usize, command: &str) -> Result<String> {
    let mut stream = TcpStream::connect(servers.addresses()[member]).await?;
    stream.write_all(command.as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    Ok(answer)
}

async fn soon<F: Future>(what: &str, work: F) -> Result<F::Output> {
    timeout(Duration::from_secs(10), work).await.with_context(|| format!("waiting for {what}"))
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    soon(what, async {
        while !holds().await? {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    })
    .await?
}

/// Starts to wait for a mutex, and returns once the claim is in the queue.
async fn enqueue(locks: &Locks, name: &str) -> Result<JoinHandle<dlock_zk::Result<Guard>>> {
    let (before, mutex) = (locks.status(name).await?.len(), locks.mutex(name));
    let waiter = tokio::spawn(async move { mutex.lock().await });
    eventually("the claim", async || Ok(locks.status(name).await?.len() > before)).await?;
    Ok(waiter)
}
