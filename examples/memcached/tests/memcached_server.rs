//! What is peculiar to memcached, and so not in the suite.

mod setup;

use std::time::Duration;

use anyhow::Result;
use async_memcached::{AsciiProtocol, Client};
use dlock_core::ErrorKind;
use dlock_memcached::connect;

#[tokio::test]
async fn a_server_that_evicts_is_refused_unless_the_url_accepts_it() -> Result<()> {
    let servers = setup::memcached().start().await?;
    let error = connect(&servers.dev_url()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("-M"), "{error}");

    let locks = connect(&format!("{}&allow_eviction=true", servers.dev_url())).await?;
    Ok(locks.mutex("a").lock().await?.unlock().await?)
}

#[tokio::test]
async fn a_server_without_cas_is_refused() -> Result<()> {
    let servers = setup::memcached().with_args(["-M", "-C"]).start().await?;
    let error = connect(&servers.dev_url()).await.unwrap_err();
    assert!(error.to_string().contains("without -C"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_full_server_is_an_error_and_costs_no_holder_its_lock() -> Result<()> {
    let servers = setup::memcached().with_args(["-M", "-m", "2"]).start().await?;
    let locks = connect(&format!("{}&ttl=4s", servers.dev_url())).await?;
    let guard = locks.mutex("a").lock().await?;

    // Items of a lock's size, so that they use up the slabs that a lock needs.
    let mut client = Client::new(format!("tcp://{}", servers.addresses()[0])).await?;
    let value = "v".repeat(32);
    for page in 0..100 {
        let items: Vec<_> = (0..500).map(|n| (format!("{page:035}{n:035}"), &value)).collect();
        if client.add_multi(&items, None, None).await?.values().any(Result::is_err) {
            break;
        }
    }
    let error = locks.mutex("a").try_lock().await.unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");

    tokio::time::sleep(locks.ttl() + Duration::from_secs(1)).await;
    Ok(guard.unlock().await?)
}
