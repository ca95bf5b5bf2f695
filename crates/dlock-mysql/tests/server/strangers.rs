//! Sharing the table with clients that use a plain INSERT and DELETE.

use anyhow::{Context, Result};
use dlock_mysql::{ErrorKind, Locks};
use futures_util::future::try_join_all;

use crate::{Db, LONG, Plain, enqueue, granted, refused, start_lock};

crate::tests![
    plain_clients_and_dlock_exclude_each_other,
    a_plain_holder_is_listed_and_only_force_frees_it,
    the_textbook_table_is_shared_after_the_alter_in_the_error,
    the_alter_mends_a_careless_table_too,
];

impl Plain {
    async fn try_lock(&mut self, name: &str) -> Result<bool> {
        let insert = format!(
            "INSERT INTO distributed_lock (unique_mutex, holder_id) VALUES ('{name}', 'j')"
        );
        match self.run(&insert).await {
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    }

    async fn unlock(&mut self, name: &str) -> Result<()> {
        let delete = format!(
            "DELETE FROM distributed_lock WHERE unique_mutex = '{name}' AND holder_id = 'j'"
        );
        Ok(self.run(&delete).await.map(drop)?)
    }
}

async fn take_turns(locks: &Locks, plain: &mut Plain) -> Result<()> {
    assert!(plain.try_lock("a").await?);
    assert!(locks.mutex("a").try_lock().await?.is_none());
    assert!(locks.rw_lock("a").try_read().await?.is_none());
    let waiter = start_lock(locks, "a");
    // A different name, which a collation would fold into the same.
    locks.mutex("A ").try_lock().await?.context("busy")?.unlock().await?;
    assert!(locks.mutex("a").try_lock().await?.is_none() && !waiter.is_finished());
    let row = "SELECT holder_id FROM distributed_lock WHERE unique_mutex = 'a'";
    assert_eq!(plain.run(row).await?, ["j"]);
    plain.unlock("a").await?;

    let first = granted(waiter).await?;
    assert!(!plain.try_lock("a").await?);
    plain.unlock("a").await?;
    let second = enqueue(locks, "a").await?;
    first.unlock().await?;
    assert!(!plain.try_lock("a").await?, "it got in during a hand-off");
    granted(second).await?.unlock().await?;

    let lock = locks.rw_lock("a");
    let (one, other) = tokio::try_join!(lock.read(), lock.read())?;
    one.unlock().await?;
    assert!(!plain.try_lock("a").await?, "it got in beside a reader");
    other.unlock().await?;
    assert!(plain.try_lock("a").await?);
    plain.unlock("a").await
}

async fn plain_clients_and_dlock_exclude_each_other(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client(LONG).await?, db.plain().await?);
    take_turns(&locks, &mut plain).await?;
    assert!(plain.has_no_rows().await?);
    Ok(locks.close().await?)
}

async fn a_plain_holder_is_listed_and_only_force_frees_it(db: &Db) -> Result<()> {
    let (locks, mut plain) = (db.client(LONG).await?, db.plain().await?);
    assert!(plain.try_lock("a").await?);
    let entries = locks.status("a").await?;
    assert!(
        matches!(&entries[..], [entry] if entry.id == "j" && entry.held && entry.holder.is_none())
    );
    refused(locks.revoke("a").await, ErrorKind::Unsupported, "not a dlock client")?;
    assert_eq!(locks.force_revoke("a").await?, entries);
    assert!(plain.has_no_rows().await?);
    Ok(locks.close().await?)
}

/// Creates a table that has rows, and runs the statement in the error that it gets.
async fn migrate(db: &Db, definition: &str) -> Result<String> {
    let mut plain = db.plain().await?;
    plain.run(&format!("CREATE TABLE distributed_lock {definition}")).await?;
    plain
        .run(
            "INSERT INTO distributed_lock VALUES \
              (7, 'old', 'j', '2020-01-02 03:04:05'), (8, 'café', 'k', '2021-01-02 03:04:05')",
        )
        .await?;
    let all = "SELECT * FROM distributed_lock ORDER BY id";
    let rows = plain.run(all).await?;

    let error = refused(db.client(LONG).await, ErrorKind::InvalidInput, "ALTER TABLE")?.to_string();
    assert_eq!(plain.run("SHOW TABLES").await?, ["distributed_lock"]);
    let alter = &error[error.find("ALTER TABLE").context("no statement")?..];
    plain.run(alter).await?;

    let locks = db.client(LONG).await?;
    assert!(locks.mutex("old").try_lock().await?.is_none());
    assert!(locks.mutex("café").try_lock().await?.is_none());
    take_turns(&locks, &mut plain).await?;
    // Its secondary index locks gaps, so these deadlock, which no caller may notice.
    let contend = async |client: usize| {
        let locks = db.client(LONG).await?;
        for turn in 0..20 {
            locks
                .lock_all([format!("n{}", (client + turn) % 3), "n3".into()])
                .await?
                .unlock()
                .await?;
        }
        locks.close().await
    };
    try_join_all((0..4).map(contend)).await?;
    locks.close().await?;
    assert_eq!(plain.run(all).await?, rows);
    Ok(alter.to_owned())
}

async fn the_textbook_table_is_shared_after_the_alter_in_the_error(db: &Db) -> Result<()> {
    let textbook = "(id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
        unique_mutex VARCHAR(255) NOT NULL, holder_id VARCHAR(255) NOT NULL,
        create_time DATETIME DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP,
        UNIQUE KEY mutex_index (unique_mutex)) ENGINE = InnoDB DEFAULT CHARSET = utf8";
    assert_eq!(
        migrate(db, textbook).await?,
        "ALTER TABLE distributed_lock MODIFY `unique_mutex` VARBINARY(1020) NOT NULL;"
    );
    Ok(())
}

async fn the_alter_mends_a_careless_table_too(db: &Db) -> Result<()> {
    let careless = "(id INT NOT NULL AUTO_INCREMENT PRIMARY KEY, unique_mutex VARCHAR(64),
        holder_id VARCHAR(8), create_time DATETIME NOT NULL) ENGINE = MyISAM DEFAULT CHARSET = utf8mb4";
    assert_eq!(
        migrate(db, careless).await?,
        "ALTER TABLE distributed_lock MODIFY `id` BIGINT NOT NULL AUTO_INCREMENT, \
         MODIFY `unique_mutex` VARBINARY(510) NOT NULL, MODIFY `holder_id` VARCHAR(255) NOT NULL, \
         MODIFY `create_time` datetime NULL, ADD UNIQUE (unique_mutex), ENGINE = InnoDB;"
    );
    Ok(())
}
