//! Clearing up after dead clients, on names that no live one asks for.

use std::sync::Arc;

use dlock_core::Result;
use dlock_core::backend::Mode;
use tokio::time::sleep;

use crate::connection::{Answer, column};
use crate::format::{BATCH, Change, Key, LIVE, is_ours, literal};
use crate::store::{Look, Store};

/// The user lock of whoever is deleting. Without it, all clients would queue for the same gates
/// whenever commits are slow, and make them slower.
const TURN: &str = "'dlock1:sweep'";

/// The task that goes round the table, a page at a time.
pub(crate) async fn sweep(store: Arc<Store>) {
    // Often enough that the server never finds a connection idle for too long: the query keeps one
    // in use, and the others are closed.
    let (server, pause) = (&store.server, store.server.patience / 3);
    let mut cursor = Key::new();
    loop {
        sleep(pause).await;
        loop {
            match server.within(pause, sweep_page(&store, &mut cursor)).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::debug!(%error, "cannot sweep expired claims"),
            }
            break;
        }
        server.trim(pause).await;
    }
}

/// Deletes the gates with no live claim in the page after `cursor`, and moves it on. Returns whether
/// the next page is likely to have more.
async fn sweep_page(store: &Store, cursor: &mut Key) -> Result<bool> {
    let after = literal(&cursor);
    let rest = format!("FROM distributed_lock WHERE unique_mutex > {after} ORDER BY unique_mutex");
    let query = format!(
        "SELECT unique_mutex FROM (SELECT unique_mutex, holder_id {rest} LIMIT {BATCH}) page \
         WHERE {} AND (SELECT 1 FROM distributed_lock_claim FORCE INDEX (queue) \
                       WHERE name = unique_mutex AND {LIVE} LIMIT 1) IS NULL; \
         SELECT unique_mutex {rest} LIMIT 1 OFFSET {}; \
         SELECT IS_FREE_LOCK({TURN})",
        is_ours(),
        BATCH - 1
    );
    let answers = store.server.query(&query).await?;
    let keys = |index| -> Result<Vec<Key>> {
        let answer: Option<&Answer> = answers.get(index);
        answer.iter().flat_map(|answer| &answer.rows).map(|row| column(row, 0)).collect()
    };
    let (vacant, next) = (keys(0)?, keys(1)?.pop().unwrap_or_default());
    if vacant.is_empty() {
        *cursor = next;
        return Ok(false);
    }
    if keys(2)? != [b"1"] {
        return Ok(false);
    }
    // The turn ends with this connection, however the sweep does.
    let mut connection = store.server.dedicated().await?;
    let turn = connection.query(&format!("SELECT 1 FROM DUAL WHERE GET_LOCK({TURN}, 0)")).await?;
    let has_turn = turn.iter().any(|answer| !answer.rows.is_empty());
    if has_turn {
        let mut look = Look::default();
        vacant.iter().for_each(|key| look.queues.want(key.clone(), Mode::Exclusive));
        store.apply(&Change { vacant, ..Change::default() }, look).await?;
        *cursor = next;
    }
    // The server may see the close only after the next page has asked for the turn.
    connection.query(&format!("DO RELEASE_LOCK({TURN})")).await?;
    connection.close().await;
    Ok(has_turn && !cursor.is_empty())
}
