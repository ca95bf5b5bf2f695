//! The stored format, and the ways to name a server.

use anyhow::Result;
use dlock_mysql::{ErrorKind, SCHEMA};

use crate::{Db, LONG, enqueue, granted, refused, until};

crate::tests![
    a_lock_is_a_row_and_its_claims,
    tokens_come_from_a_counter_that_outlives_rows_and_crashes,
    the_builder_takes_a_pool_and_the_schema_a_migration,
    a_dead_clients_rows_are_swept,
    a_url_needs_a_database_that_exists,
];

async fn a_lock_is_a_row_and_its_claims(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client("ttl=10m&prefix=app:&label=hi").await?, db.plain().await?);
    let guard = locks.semaphore("é'\\", 1).acquire().await?;
    let id = locks.status("é'\\").await?.remove(0).id;
    let gates = "SELECT unique_mutex, holder_id FROM distributed_lock";
    assert_eq!(plain.run(gates).await?, [format!("app:é'\\ dlock1:{id}")]);
    let claims = "SELECT id, name, token, mode, revoked, record LIKE 'dlock1 p1 % hi', \
                  TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(6), expires) FROM distributed_lock_claim";
    assert_eq!(plain.run(claims).await?, [format!("{id} app:é'\\ {} p1 0 1 9", guard.token())]);

    let waiter = enqueue(&locks, "é'\\").await?;
    assert_eq!(plain.run(gates).await?, ["app:é'\\ dlock1:queue"]);
    guard.unlock().await?;
    granted(waiter).await?.unlock().await?;
    assert!(plain.has_no_rows().await?);
    Ok(locks.close().await?)
}

/// A counter far above the clock in microseconds is what a clock that stepped back would leave.
async fn tokens_come_from_a_counter_that_outlives_rows_and_crashes(db: &Db) -> Result<()> {
    const HIGH: u64 = 1 << 60;
    let locks = db.client(LONG).await?;
    db.admin(&format!("ALTER TABLE distributed_lock_claim AUTO_INCREMENT = {HIGH}")).await?;
    let mut last = HIGH - 1;
    for crash in [false, false, true] {
        if crash {
            db.0.restart(0).await?;
        }
        let guard = locks.mutex("a").lock().await?;
        assert!(guard.token().get() > last, "{} after {last}", guard.token());
        last = guard.token().get();
        guard.unlock().await?;
    }
    Ok(locks.close().await?)
}

async fn the_builder_takes_a_pool_and_the_schema_a_migration(db: &Db) -> Result<()> {
    let pool = sqlx::MySqlPool::connect(&db.0.url()).await?;
    sqlx::raw_sql(SCHEMA).execute(&pool).await?;
    let (built, by_url) = (dlock_mysql::builder(&pool).connect().await?, db.client(LONG).await?);
    pool.close().await;
    let guard = built.mutex("a").lock().await?;
    assert!(by_url.mutex("a").try_lock().await?.is_none());
    guard.unlock().await?;
    built.close().await?;
    Ok(by_url.close().await?)
}

async fn a_dead_clients_rows_are_swept(db: &Db) -> Result<()> {
    let (dead, proxy) = db.proxied("ttl=2s").await?;
    let (live, mut plain) = (db.client("ttl=2s").await?, db.plain().await?);
    let lock = async |n: u32| dead.mutex(n.to_string()).lock().await;
    let _guards = futures_util::future::try_join_all((0..300).map(lock)).await?;
    let kept = live.mutex("kept").lock().await?;
    plain
        .run("INSERT INTO distributed_lock (unique_mutex, holder_id) VALUES ('theirs', 'j')")
        .await?;
    proxy.refuse();

    let names = "SELECT unique_mutex FROM distributed_lock ORDER BY 1";
    until("the sweep", async || Ok(plain.run(names).await? == ["kept", "theirs"])).await?;
    assert_eq!(plain.run("SELECT name FROM distributed_lock_claim").await?, ["kept"]);
    kept.unlock().await?;
    let _ = dead.close().await;
    Ok(live.close().await?)
}

async fn a_url_needs_a_database_that_exists(db: &Db) -> Result<()> {
    let url = db.0.url();
    let without = dlock_mysql::connect(url.trim_end_matches("/dlock")).await;
    refused(without, ErrorKind::InvalidInput, "no database is named")?;
    let unknown = dlock_mysql::connect(&format!("{url}2")).await;
    refused(unknown, ErrorKind::InvalidInput, "Unknown database 'dlock2'").map(drop)
}
