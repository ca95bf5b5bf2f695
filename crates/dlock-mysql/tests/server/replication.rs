//! Semi-synchronous replication.

use anyhow::Result;
use dlock_mysql::{ErrorKind, LossReason};

use crate::{Db, LONG, refused, soon};

crate::tests![
    settings_that_let_a_failover_lose_commits_are_refused,
    nothing_is_granted_or_renewed_that_no_replica_has,
    a_lock_and_the_counter_survive_a_promotion,
];

async fn settings_that_let_a_failover_lose_commits_are_refused(db: &Db) -> Result<()> {
    for (name, risky, safe) in [
        ("sync_binlog", "0", "1"),
        ("rpl_semi_sync_master_timeout", "10000", "4294967295"),
        ("rpl_semi_sync_master_wait_point", "AFTER_COMMIT", "AFTER_SYNC"),
        ("rpl_semi_sync_master_wait_no_slave", "OFF", "ON"),
    ] {
        db.admin(&format!("SET GLOBAL {name} = {risky}")).await?;
        refused(db.client(LONG).await, ErrorKind::InvalidInput, &format!("set {name}={safe}, or"))?;
        db.admin(&format!("SET GLOBAL {name} = {safe}")).await?;
    }
    Ok(())
}

async fn nothing_is_granted_or_renewed_that_no_replica_has(db: &Db) -> Result<()> {
    let locks = db.client("ttl=2s").await?;
    let guard = locks.mutex("held").lock().await?;
    for replica in [1, 2] {
        db.0.pause(replica).await?;
    }
    // It is sent again and again, and each repeat must wait for a replica too.
    refused(locks.mutex("free").lock().await, ErrorKind::Unavailable, "")?;
    assert_eq!(soon("the loss", guard.lost()).await?, LossReason::Expired);
    drop(guard);

    for replica in [1, 2] {
        db.0.resume(replica).await?;
    }
    locks.mutex("free").lock().await?.unlock().await?;
    Ok(locks.close().await?)
}

async fn a_lock_and_the_counter_survive_a_promotion(db: &Db) -> Result<()> {
    let (locks, other) = (db.client(LONG).await?, db.client(LONG).await?);
    let held = locks.mutex("held").lock().await?;
    let freed = locks.mutex("freed").lock().await?;
    let last = freed.token();
    freed.unlock().await?;
    db.0.kill(0).await?;
    db.0.fail_over().await?;

    assert!(other.mutex("freed").lock().await?.token() > last);
    assert!(other.mutex("held").try_lock().await?.is_none());
    held.unlock().await?;
    other.close().await?;
    Ok(locks.close().await?)
}
