//! Leases that cannot be trusted, and servers that refuse.

use dlock_conformance::proxy::Proxy;
use dlock_etcd::{ErrorKind, LossReason};
use futures_util::future::try_join_all;

use super::*;

impl Etcd {
    async fn proxied(&self, query: &str) -> Result<(Proxy, Locks)> {
        let proxy = Proxy::start(&self.servers.addresses())?;
        let url = format!("{}?{query}", self.servers.url_via(proxy.addresses()));
        Ok((proxy, dlock_etcd::connect(&url).await?))
    }

    async fn await_move(&self, key: &KeyValue) -> Result<KeyValue> {
        let now = async || self.only_key(key.key_str()?).await;
        until("the key to move", async || Ok(now().await?.lease() != key.lease())).await?;
        now().await
    }
}

#[tokio::test]
async fn a_put_that_lands_after_its_withdrawal_ends_with_the_old_lease() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let (proxy, locks) = etcd.proxied("ttl=5s").await?;
    let kept = locks.mutex("kept").lock().await?;
    sleep(Duration::from_millis(100)).await;
    proxy.detain_request();
    locks.mutex("late").lock().await?.unlock().await?;
    proxy.deliver_late().await;

    etcd.only_key("/dlock/late/").await?;
    until("the orphan to end", async || Ok(etcd.keys("/dlock/late/").await?.is_empty())).await?;
    assert!(kept.is_held());
    Ok(kept.unlock().await?)
}

#[tokio::test]
async fn a_delete_that_lands_late_finds_no_newer_claim_under_its_key() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let (proxy, locks) = etcd.proxied(LONG).await?;
    let guard = locks.mutex("a").lock().await?;
    sleep(Duration::from_millis(100)).await;
    proxy.detain_request();
    guard.unlock().await?;
    let guard = locks.mutex("a").lock().await?;
    proxy.deliver_late().await;
    assert_eq!(proxy.counts().intercepted, 1);
    Ok(guard.unlock().await?)
}

/// Connecting, a new lease and the transaction take 2.1 s together, and a call has 2 s.
#[tokio::test]
async fn a_client_recovers_over_a_slow_link() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let (proxy, locks) = etcd.proxied("ttl=10s").await?;
    proxy.delay(Duration::from_millis(350));
    proxy.drop_reply();
    Ok(locks.mutex("a").lock().await?.unlock().await?)
}

/// The revoke stands for the one that a deposed leader may send.
#[tokio::test]
async fn after_an_election_no_claim_depends_on_the_old_lease() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let locks = etcd.client("ttl=16s").await?;
    let guard = locks.mutex("a").lock().await?;
    let before = etcd.only_key("").await?;
    etcd.servers.restart(0).await?;
    let raw = Client::connect([etcd.servers.addresses()[0].to_string()], None).await?;
    let etcd = Etcd { raw, ..etcd };

    let after = etcd.await_move(&before).await?;
    assert_eq!(
        (after.create_revision(), after.value()),
        (before.create_revision(), before.value())
    );
    etcd.raw.lease_client().revoke(before.lease()).await?;
    assert!(guard.is_held());
    Ok(guard.unlock().await?)
}

#[tokio::test]
async fn a_waiter_whose_key_ends_with_its_predecessors_is_not_granted() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let locks = etcd.client("ttl=4s").await?;
    let guard = locks.mutex("a").lock().await?;
    let lease = etcd.only_key("").await?.lease();
    let waiter = enqueue(&locks, "a").await?;
    etcd.raw.lease_client().revoke(lease).await?;

    let next = granted(waiter).await?;
    assert_eq!(etcd.only_key("").await?.create_revision() as u64, next.token().get());
    assert_eq!(soon("the loss", guard.lost()).await?, LossReason::Removed);
    Ok(next.unlock().await?)
}

#[tokio::test]
async fn a_server_with_a_space_alarm_grants_nothing_but_renews_and_releases() -> Result<()> {
    let etcd = Etcd::start(&["--quota-backend-bytes=1000000"]).await?;
    let locks = etcd.client("ttl=4s").await?;
    let (kept, freed) = (locks.mutex("kept").lock().await?, locks.mutex("freed").lock().await?);
    let too_much = etcd.raw.kv_client().put("ballast", vec![0; 1_100_000], None).await;
    assert!(too_much.unwrap_err().to_string().contains("space exceeded"));

    let other = locks.mutex("other");
    let (released, refused) = tokio::join!(freed.unlock(), other.try_lock());
    released?;
    let error = refused.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("database space exceeded"), "{error}");

    let left = kept.valid_for();
    assert!(timeout(left + Duration::from_millis(200), kept.lost()).await.is_err());
    Ok(kept.unlock().await?)
}

#[tokio::test]
async fn a_batch_over_the_servers_limit_is_split() -> Result<()> {
    let etcd = Etcd::start(&["--max-txn-ops=8"]).await?;
    let locks = etcd.client(LONG).await?;
    let lock = async |n: u32| locks.mutex(n.to_string()).lock().await;
    let guards = try_join_all((0..40).map(lock)).await?;
    assert_eq!(etcd.keys("").await?.len(), guards.len());
    Ok(())
}
