//! The stored format, and the options.

use std::collections::BTreeSet;

use dlock_etcd::etcd_client::{ConnectOptions, Txn, TxnOp};
use dlock_etcd::{ErrorKind, Listing};
use futures_util::TryStreamExt;

use super::*;

#[tokio::test]
async fn a_claim_is_one_key_on_a_lease() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let locks = etcd.client("ttl=9500ms&label=nightly%20job").await?;
    let guard = locks.mutex("a/b é").lock().await?;

    let key = etcd.only_key("").await?;
    assert_eq!(key.key_str()?, format!("/dlock/a%2Fb%20%C3%A9/{:x}-0", key.lease()));
    assert!(key.value_str()?.starts_with("dlock1 x "));
    assert!(key.value_str()?.ends_with(" nightly job"));
    assert_eq!(key.create_revision() as u64, guard.token().get());
    let lease = etcd.raw.lease_client().time_to_live(key.lease(), None).await?;
    assert_eq!(lease.granted_ttl(), 10);

    locks.revoke("a/b é").await?;
    let marked = etcd.only_key("").await?;
    assert_eq!(marked.value_str()?, format!("revoked {}", key.value_str()?));
    assert_eq!((marked.create_revision(), marked.lease()), (key.create_revision(), key.lease()));

    drop(guard);
    locks.close().await?;
    assert!(etcd.raw.lease_client().leases().await?.leases().is_empty());
    Ok(())
}

#[tokio::test]
async fn successive_claims_share_two_keys() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let mutex = etcd.client(LONG).await?.mutex("a");
    let mut keys = BTreeSet::new();
    for _ in 0..20 {
        let _guard = mutex.lock().await?;
        keys.insert(etcd.only_key("").await?.key().to_vec());
    }
    assert!(keys.len() <= 2, "{} keys", keys.len());
    Ok(())
}

#[tokio::test]
async fn a_strangers_key_is_an_exclusive_claim() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let locks = etcd.client(&format!("{LONG}&prefix=/jobs/")).await?;
    etcd.raw.kv_client().put("/jobs/a/694d7a3c", "", None).await?;
    assert!(locks.rw_lock("a").try_read().await?.is_none());

    let waiter = enqueue(&locks, "a").await?;
    assert!(!waiter.is_finished());
    etcd.raw.kv_client().delete("/jobs/a/694d7a3c", None).await?;
    granted(waiter).await.map(drop)
}

#[tokio::test]
async fn a_permit_that_is_about_to_be_refused_fails_no_other() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let semaphore = etcd.client(LONG).await?.semaphore("a", 2);
    let _first = semaphore.acquire().await?;
    etcd.raw.kv_client().put("/dlock/a/1-0", "dlock1 p3 0 1 host ", None).await?;
    let second = tokio::spawn(async move { semaphore.acquire().await });
    until("the claim", async || Ok(etcd.keys("").await?.len() == 3)).await?;
    etcd.raw.kv_client().delete("/dlock/a/1-0", None).await?;
    granted(second).await.map(drop)
}

#[tokio::test]
async fn a_list_keeps_queues_whole_across_pages() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let claims = (0..2100).map(|n| format!("/dlock/n{:03}/{n}", n / 7));
    let others = ["/dlock/n0", "/dlock//x", "/dlock/%2E/x", "/dlock/.a/x"].map(String::from);
    let puts: Vec<_> = claims.chain(others).map(|key| TxnOp::put(key, "", None)).collect();
    for puts in puts.chunks(128) {
        etcd.raw.kv_client().txn(Txn::new().and_then(puts)).await?;
    }

    let locks = etcd.client(LONG).await?;
    let all: Vec<Listing> = locks.list("n").try_collect().await?;
    assert_eq!(all.iter().map(|lock| lock.entries.len()).collect::<Vec<_>>(), [7; 300]);
    let dots: Vec<_> = locks.list(".").map_ok(|lock| lock.name).try_collect().await?;
    assert_eq!(dots, [".", ".a"]);
    Ok(())
}

#[tokio::test]
async fn the_builder_takes_the_drivers_options() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let endpoint = format!("http://{}", etcd.servers.addresses()[0]);
    let locks =
        dlock_etcd::builder(([endpoint], ConnectOptions::new())).prefix("").connect().await?;
    let _guard = locks.mutex("a").lock().await?;
    etcd.only_key("a/").await?;
    assert_eq!(locks.list("").try_collect::<Vec<_>>().await?.len(), 1);

    let address = etcd.servers.addresses()[0];
    for (url, cause) in [
        (format!("etcd://{address}/locks"), "prefix"),
        (format!("etcd://user@{address}"), "password"),
        (format!("etcd://user:secret@{address}"), "authentication is not enabled"),
    ] {
        let error = dlock_etcd::connect(&url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
