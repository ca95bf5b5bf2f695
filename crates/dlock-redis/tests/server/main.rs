//! What only Redis has. Each test starts servers of its own.

mod cluster;
mod cost;
mod errors;
mod format;
mod redlock;
mod replicas;
#[cfg(feature = "tls")]
mod security;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dlock_conformance::server::{Servers, Setup};
use dlock_redis::{Error, ErrorKind, Guard, Locks};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, ToRedisArgs};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Where expiry could hide a bug.
const LONG: &str = "restart_grace=0&ttl=60s";
/// Where time is the subject.
const SHORT: &str = "restart_grace=2s&ttl=2s";
const TTL: Duration = Duration::from_secs(2);

async fn start(setup: &str) -> Result<Servers> {
    Setup::named(setup)?.start().await
}

async fn connect(url: &str, parameters: &str) -> dlock_redis::Result<Locks> {
    let separator = if url.contains('?') { '&' } else { '?' };
    dlock_redis::connect(&format!("{url}{separator}{parameters}")).await
}

/// A plain connection to one member.
struct Admin(MultiplexedConnection);

impl Admin {
    async fn of(servers: &Servers, member: usize) -> Result<Self> {
        let client = redis::Client::open(format!("redis://{}", servers.addresses()[member]))?;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(Self(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    async fn ask<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query_async(&mut self.0.clone()).await?)
    }

    async fn run(&self, words: impl ToRedisArgs) -> Result<()> {
        self.ask(words).await
    }
}

/// A bound that only a hang exceeds, and that is under the renewal round of [`LONG`].
async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(Duration::from_secs(12), future).await.with_context(|| format!("waiting for {what}"))
}

async fn until(what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let polling = async {
        while !condition().await? {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    soon(what, polling).await?
}

/// Takes a lock, through whatever outage there is.
async fn take(locks: &Locks, name: &str) -> Result<Guard> {
    let taking = async {
        loop {
            match locks.mutex(name).lock().await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                taken => return Ok(taken?),
            }
        }
    };
    soon("a lock", taking).await?
}

/// Starts to wait, and returns once the lock has this many claims.
async fn enqueue(
    locks: &Locks,
    name: &str,
    claims: usize,
) -> Result<JoinHandle<dlock_redis::Result<Guard>>> {
    let mutex = locks.mutex(name);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    until("a waiter", async || Ok(locks.status(name).await?.len() == claims)).await?;
    Ok(waiter)
}

fn expect_error<T>(result: Result<T, Error>, kind: ErrorKind, cause: &str) -> Result<Error> {
    let error = result.err().with_context(|| format!("no error about {cause:?}"))?;
    ensure!(
        error.kind() == kind && error.to_string().contains(cause),
        "{error:?} is not {kind:?} about {cause:?}"
    );
    Ok(error)
}
