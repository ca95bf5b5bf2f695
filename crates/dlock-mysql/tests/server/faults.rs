//! Failures that must not read as "busy", and transactions that get stuck.

use std::time::Duration;

use anyhow::Result;
use dlock_conformance::proxy::Direction;
use dlock_conformance::server::USER;
use dlock_mysql::{ErrorKind, LossReason};
use tokio::time::sleep;

use crate::{Db, LONG, enqueue, granted, refused, soon, start_lock, until};

crate::tests![
    a_read_only_server_is_never_used,
    a_missing_or_full_table_is_named,
    a_server_that_may_lose_commits_is_refused,
    deleting_a_row_by_hand_frees_the_lock_and_tells_the_holder,
    a_holder_is_told_of_a_delete_that_did_not_cascade,
    a_stuck_transaction_delays_no_renewal,
    a_renewal_never_shortens_a_lease,
    a_transaction_that_fails_behind_a_cut_ends_with_the_lease,
    a_listener_that_lost_its_connection_is_still_woken,
];

async fn a_read_only_server_is_never_used(db: &Db) -> Result<()> {
    let locks = db.client(LONG).await?;
    db.admin("CREATE USER boss; GRANT ALL ON *.* TO boss").await?;
    let boss = dlock_mysql::connect(&format!("mysql://boss@{}/dlock", db.0.addresses()[0])).await?;
    db.admin("SET GLOBAL read_only = ON").await?;
    refused(db.client(LONG).await, ErrorKind::Unavailable, "read-only")?;
    refused(locks.mutex("a").try_lock().await, ErrorKind::Unavailable, "read-only")?;
    // The server lets this user write.
    refused(boss.mutex("b").try_lock().await, ErrorKind::Unavailable, "read-only")?;

    db.admin("SET GLOBAL read_only = OFF").await?;
    locks.mutex("a").lock().await?.unlock().await?;
    boss.close().await?;
    Ok(locks.close().await?)
}

async fn a_missing_or_full_table_is_named(db: &Db) -> Result<()> {
    let locks = db.client(LONG).await?;
    // The error of a full disk, which a test cannot safely bring about.
    db.admin(
        "CREATE TRIGGER no_room BEFORE INSERT ON distributed_lock_claim FOR EACH ROW \
         SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'The table is full'",
    )
    .await?;
    refused(locks.mutex("a").try_lock().await, ErrorKind::Unavailable, "is full")?;
    let mut plain = db.plain().await?;
    assert!(plain.has_no_rows().await?);
    // Its withdrawal must be through, or it would be repeated for ten minutes.
    locks.close().await?;

    let locks = db.client(LONG).await?;
    plain.run("DROP TABLE distributed_lock_claim").await?;
    let lock = soon("the error", locks.mutex("a").lock()).await?;
    refused(lock, ErrorKind::InvalidInput, "distributed_lock_claim' doesn't exist")?;
    Ok(locks.close().await?)
}

async fn a_server_that_may_lose_commits_is_refused(db: &Db) -> Result<()> {
    db.admin("SET GLOBAL innodb_flush_log_at_trx_commit = 2").await?;
    let fix =
        "set innodb_flush_log_at_trx_commit=1, or accept the risk with allow_lost_writes=true";
    refused(db.client(LONG).await, ErrorKind::InvalidInput, fix)?;
    db.client("allow_lost_writes=true").await?.close().await?;
    db.admin("SET GLOBAL innodb_flush_log_at_trx_commit = 1").await.map(drop)
}

async fn deleting_a_row_by_hand_frees_the_lock_and_tells_the_holder(db: &Db) -> Result<()> {
    let locks = db.client("ttl=2s").await?;
    let guard = locks.mutex("a").lock().await?;
    let waiter = enqueue(&locks, "a").await?;
    db.plain().await?.run("DELETE FROM distributed_lock WHERE unique_mutex = 'a'").await?;
    assert_eq!(soon("the loss", guard.lost()).await?, LossReason::Removed);
    assert!(granted(waiter).await?.token() > guard.token());
    drop(guard);
    Ok(locks.close().await?)
}

async fn a_holder_is_told_of_a_delete_that_did_not_cascade(db: &Db) -> Result<()> {
    let (locks, other) = (db.client("ttl=4s").await?, db.client(LONG).await?);
    let guard = locks.mutex("a").lock().await?;
    db.plain().await?.run("SET foreign_key_checks = 0; DELETE FROM distributed_lock").await?;
    let next = soon("the lock", other.mutex("a").lock()).await??;
    assert!(next.token() > guard.token());
    assert_eq!(soon("the loss", guard.lost()).await?, LossReason::Removed);
    drop((guard, next));
    Ok(tokio::try_join!(locks.close(), other.close()).map(drop)?)
}

async fn a_stuck_transaction_delays_no_renewal(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client("ttl=2s").await?, db.plain().await?);
    let (other, first) = (locks.mutex("other").lock().await?, locks.mutex("a").lock().await?);
    let waiter = enqueue(&locks, "a").await?;
    // The waiter's renewals share a batch with `other`, and find an expired claim in their way.
    let expire = "UPDATE distributed_lock_claim SET expires = '2000-01-01' WHERE token =";
    let mut stuck = db.plain().await?;
    stuck.run("BEGIN; SELECT 1 FROM distributed_lock WHERE unique_mutex = 'a' FOR UPDATE").await?;
    plain.run(&format!("{expire} {}", first.token())).await?;
    sleep(Duration::from_millis(2500)).await;
    assert!(other.is_held() && !waiter.is_finished());

    stuck.run("ROLLBACK").await?;
    drop((granted(waiter).await?, first, other));
    Ok(locks.close().await?)
}

/// An error is the one thing that leaves a transaction open for its client to end.
async fn a_transaction_that_fails_behind_a_cut_ends_with_the_lease(db: &Db) -> Result<()> {
    let (cut_off, proxy) = db.proxied("ttl=4s&label=doomed").await?;
    let (locks, mut plain) = (db.client(LONG).await?, db.plain().await?);
    // A value out of range fails the transaction after it has locked the gate.
    db.admin(
        "CREATE TRIGGER doom BEFORE INSERT ON distributed_lock_claim FOR EACH ROW \
         SET NEW.revoked = IF(NEW.record LIKE '%doomed', 1000, 0)",
    )
    .await?;
    proxy.silence(Direction::Replies);
    let doomed = start_lock(&cut_off, "a");
    let probe = "SELECT 1 FROM distributed_lock WHERE unique_mutex = 'a' FOR UPDATE NOWAIT";
    until("the transaction", async || Ok(plain.run(probe).await.is_err())).await?;
    proxy.silence(Direction::Both);

    let waiter = start_lock(&locks, "a");
    sleep(Duration::from_secs(2)).await;
    assert!(!waiter.is_finished(), "no transaction was left open");
    drop(granted(waiter).await?);
    proxy.heal();
    doomed.abort();
    let _ = cut_off.close().await;
    Ok(locks.close().await?)
}

async fn a_listener_that_lost_its_connection_is_still_woken(db: &Db) -> Result<()> {
    let (holder, (waiter, proxy)) = (db.client(LONG).await?, db.proxied(LONG).await?);
    let (guard, mut plain) = (holder.mutex("a").lock().await?, db.plain().await?);
    let next = enqueue(&waiter, "a").await?;
    plain.await_listeners(1).await?;
    let listeners = format!(
        "SELECT id FROM information_schema.processlist WHERE user = '{USER}' AND info LIKE 'SELECT IF%'"
    );
    let old = plain.run(&listeners).await?;
    // The old connection may still hold the bell, with the new one waiting for it.
    proxy.reset();
    let is_new = |id: &String| !old.contains(id);
    until("a listener", async || Ok(plain.run(&listeners).await?.iter().any(is_new))).await?;
    guard.unlock().await?;
    granted(next).await?.unlock().await?;
    holder.close().await?;
    Ok(waiter.close().await?)
}

async fn a_renewal_never_shortens_a_lease(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client("ttl=2s").await?, db.plain().await?);
    let guard = locks.mutex("a").lock().await?;
    // As if a later renewal had overtaken the next one.
    plain.run("UPDATE distributed_lock_claim SET expires = '2999-01-01'").await?;
    sleep(Duration::from_secs(2)).await;
    assert!(guard.is_held());
    assert_eq!(plain.run("SELECT YEAR(expires) FROM distributed_lock_claim").await?, ["2999"]);
    Ok(locks.close().await?)
}
