//! What only etcd has, on real servers.

mod cost;
mod faults;
mod format;
#[cfg(feature = "tls")]
mod security;

use std::time::Duration;

use anyhow::{Context, Result};
use dlock_conformance::server::{Servers, Setup};
use dlock_etcd::etcd_client::{Client, GetOptions, KeyValue};
use dlock_etcd::{Guard, Locks};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// A lease with no renewal round during a test, so that only a watch can wake a waiter.
const LONG: &str = "ttl=10m";

type Waiter = JoinHandle<dlock_etcd::Result<Guard>>;

/// One server, and a plain client of it.
struct Etcd {
    servers: Servers,
    raw: Client,
}

impl Etcd {
    async fn start(args: &[&str]) -> Result<Self> {
        let servers = Setup::named("etcd")?.with_args(args.iter().copied()).start().await?;
        let raw = Client::connect([servers.addresses()[0].to_string()], None).await?;
        Ok(Self { servers, raw })
    }

    async fn client(&self, query: &str) -> Result<Locks> {
        Ok(dlock_etcd::connect(&format!("{}?{query}", self.servers.url())).await?)
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<KeyValue>> {
        let all = Some(GetOptions::new().with_prefix());
        Ok(self.raw.kv_client().get(prefix, all).await?.take_kvs())
    }

    async fn only_key(&self, prefix: &str) -> Result<KeyValue> {
        let mut keys = self.keys(prefix).await?;
        assert_eq!(keys.len(), 1, "{keys:?}");
        Ok(keys.remove(0))
    }
}

async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(Duration::from_secs(15), future).await.with_context(|| format!("waiting for {what}"))
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !condition().await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    soon(what, poll).await?
}

/// Starts a `lock()`, and returns once its claim is in the queue.
async fn enqueue(locks: &Locks, name: &str) -> Result<Waiter> {
    let (before, mutex) = (locks.status(name).await?.len(), locks.mutex(name));
    let waiter = tokio::spawn(async move { mutex.lock().await });
    until("the claim", async || Ok(locks.status(name).await?.len() > before)).await?;
    Ok(waiter)
}

async fn granted(waiter: Waiter) -> Result<Guard> {
    Ok(soon("the grant", waiter).await???)
}
