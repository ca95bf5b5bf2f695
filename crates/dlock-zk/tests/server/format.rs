//! The nodes that dlock writes, and those of others that it reads.

use std::time::Duration;

use anyhow::Result;
use dlock_zk::zookeeper_client::{Acls, Client};
use dlock_zk::{Mode, Options};
use uuid::Uuid;

use crate::{LONG, PERSISTENT, SEQUENTIAL, connect, enqueue, soon, start, stranger};

#[tokio::test]
async fn claims_are_curators_nodes_and_take_their_container_along() -> Result<()> {
    let servers = start().await?;
    let zk = stranger(&servers).await?;
    let url = format!("{}/site/a?label=nightly", servers.url());
    let locks = dlock_zk::connect(&url).await?;
    let (name, path) = ("a/b é", "/site/a/dlock/a%2Fb%20%C3%A9");

    for (mode, marker) in [("x", ""), ("s", "-s"), ("p3", "-p3")] {
        let guard = match mode {
            "x" => locks.mutex(name).lock().await?,
            "s" => locks.rw_lock(name).read().await?,
            _ => locks.semaphore(name, 3).acquire().await?,
        };
        let children = zk.list_children(path).await?;
        let id = Uuid::try_parse(&children[0][3..39])?;
        assert_eq!(children, [format!("_c_{id}{marker}-lock-0000000000")]);
        let (record, stat) = zk.get_data(&format!("{path}/{}", children[0])).await?;
        let record = String::from_utf8(record)?;
        assert!(record.starts_with(&format!("dlock1 {mode} ")) && record.ends_with(" nightly"));
        assert_eq!(guard.token().get(), stat.czxid as u64);
        assert_ne!(stat.ephemeral_owner, 0);
        assert_eq!(zk.get_data(path).await?.0, b"dlock");
        guard.unlock().await?;
        assert_eq!(zk.check_stat(path).await?, None);
    }

    // The driver's own options reach the same lock, and the server raises too short a lease.
    let address = format!("{}/site/a", servers.addresses()[0]);
    let options = Options::from((&*address, Client::connector(), Acls::anyone_all()));
    let other = dlock_zk::builder(options.clone()).connect().await?;
    let holder = locks.mutex(name).lock().await?;
    let waiter = enqueue(&other, name).await?;
    holder.unlock().await?;
    soon("the hand-off", waiter).await???.unlock().await?;
    let brief = dlock_zk::builder(options).ttl(Duration::from_millis(400)).connect().await?;
    assert_eq!(brief.profile().ttl, Duration::from_millis(500));

    // The container that a queue left goes with the next claim that is alone.
    assert!(zk.check_stat(path).await?.is_some());
    locks.mutex(name).lock().await?.unlock().await?;
    assert_eq!(zk.check_stat(path).await?, None);
    Ok(())
}

#[tokio::test]
async fn other_clients_keep_their_place_and_their_directory() -> Result<()> {
    let servers = start().await?;
    let (zk, locks) = (stranger(&servers).await?, connect(&servers, LONG).await?);
    zk.mkdir("/dlock/job", &PERSISTENT).await?;
    let curator = format!("_c_{}-", Uuid::new_v4());
    for (stem, mode) in [
        (format!("{curator}lock-"), Mode::Exclusive),
        (format!("{curator}__WRIT__"), Mode::Exclusive),
        (format!("{curator}__READ__"), Mode::Shared),
        ("ffff__lock__".into(), Mode::Exclusive),
        ("ffff__rlock__".into(), Mode::Shared),
    ] {
        let stem = format!("/dlock/job/{stem}");
        let (_, sequence) = zk.create(&stem, b"10.0.0.1", &SEQUENTIAL).await?;
        let entry = locks.status("job").await?.remove(0);
        assert_eq!((entry.mode, entry.held, entry.holder, entry.token), (mode, true, None, None));
        let reader = locks.rw_lock("job").try_read().await?;
        assert_eq!(reader.is_some(), mode == Mode::Shared, "{stem}");
        if let Some(reader) = reader {
            reader.unlock().await?;
        }
        assert!(locks.mutex("job").try_lock().await?.is_none(), "{stem}");
        let waiter = enqueue(&locks, "job").await?;
        zk.delete(&format!("{stem}{sequence}"), None).await?;
        soon("the hand-off", waiter).await???.unlock().await?;
    }
    locks.mutex("job").lock().await?.unlock().await?;
    assert_eq!(zk.list_children("/dlock/job").await?, [""; 0]);
    Ok(())
}
