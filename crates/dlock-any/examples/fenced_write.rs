//! A database refuses the write of a holder that has lost its lock.
//!
//! `cargo run --example fenced_write MYSQL_URL [LOCK_URL]`. `scripts/serve mysql` prints a URL.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dlock_any::FencingToken;
use sqlx::{Connection, MySqlConnection, query};

#[tokio::main]
async fn main() -> Result<()> {
    let database = std::env::args().nth(1).context("give the URL of a MySQL database")?;
    let locks = dlock_any::connect(&std::env::args().nth(2).unwrap_or(database.clone())).await?;
    let db = &mut MySqlConnection::connect(&database).await?;
    let table = "CREATE TEMPORARY TABLE account (id INT PRIMARY KEY, balance INT, token BIGINT)";
    query(table).execute(&mut *db).await?;
    query("INSERT INTO account VALUES (1, 0, 0)").execute(&mut *db).await?;

    // The first holder stalls, and its lock passes to a second.
    let mutex = locks.mutex("account:1");
    let stale = mutex.hold_at_most(Duration::from_millis(200)).lock().await?;
    let current = mutex.lock().await?;

    ensure!(write(db, 100, current.token()).await?, "the current holder was refused");
    ensure!(!write(db, 50, stale.token()).await?, "the stale holder was accepted");
    drop((stale, current));
    Ok(locks.close().await?)
}

/// Checks the token and writes in one statement, so that nothing comes between them.
async fn write(db: &mut MySqlConnection, balance: i32, token: FencingToken) -> Result<bool> {
    let update = query("UPDATE account SET balance = ?, token = ? WHERE id = 1 AND token <= ?");
    let done = update.bind(balance).bind(token.get()).bind(token.get()).execute(db).await?;
    let accepted = done.rows_affected() == 1;
    println!("token {token}: {}", if accepted { "accepted" } else { "refused" });
    Ok(accepted)
}
