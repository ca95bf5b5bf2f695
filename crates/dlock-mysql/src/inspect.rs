//! Seeing and revoking claims.

use dlock_core::backend::Page;
use dlock_core::{Entry, Error, Listing, Result};
use sqlx::mysql::MySqlRow;

use crate::connection::column;
use crate::format::{BATCH, Change, Key, LIVE, Leaver, OURS, literal, parse_id};
use crate::store::{Look, Store};

/// A gate's `holder_id`, whatever the column's character set.
const HOLDER: &str = "COALESCE(CONVERT(holder_id USING utf8mb4), '')";

pub(crate) async fn entries(store: &Store, key: &Key) -> Result<Vec<Entry>> {
    let mut locks = read(store, &format!("unique_mutex = {}", literal(key))).await?;
    Ok(locks.pop().map(|(_, entries)| entries).unwrap_or_default())
}

/// The locks whose keys begin with `start`, named without their first `skip` bytes.
pub(crate) async fn page(
    store: &Store,
    start: &Key,
    skip: usize,
    cursor: Option<&str>,
) -> Result<Page> {
    // No UTF-8 has the byte FF.
    let (first, end) = (literal(start), literal([&start[..], &[0xFF]].concat()));
    let after = hex::decode(cursor.unwrap_or_default())
        .map_err(|error| Error::invalid("the cursor is malformed").with_source(error))?;
    let range =
        format!("unique_mutex BETWEEN {first} AND {end} AND unique_mutex > {}", literal(after));
    let locks = read(store, &range).await?;
    let next = locks.get(BATCH - 1).map(|(key, _)| hex::encode(key));
    let listing = |(key, entries): (Key, _)| Listing {
        name: String::from_utf8_lossy(&key[skip..]).into_owned(),
        entries,
    };
    Ok(Page { locks: locks.into_iter().map(listing).collect(), next })
}

/// The first gates that meet the condition, each with its live claims.
async fn read(store: &Store, condition: &str) -> Result<Vec<(Key, Vec<Entry>)>> {
    let query = format!(
        "SELECT unique_mutex, holder, id, token, record, revoked \
         FROM (SELECT unique_mutex, {HOLDER} AS holder FROM distributed_lock \
               WHERE {condition} ORDER BY unique_mutex LIMIT {BATCH}) page \
         LEFT JOIN distributed_lock_claim FORCE INDEX (queue) ON name = unique_mutex AND {LIVE} \
         ORDER BY unique_mutex, token"
    );
    let answers = store.server.query(&query).await?;
    let mut locks: Vec<(Key, Vec<&MySqlRow>)> = Vec::new();
    for row in answers.iter().flat_map(|answer| &answer.rows) {
        let key = column(row, 0)?;
        match locks.last_mut() {
            Some((last, rows)) if *last == key => rows.push(row),
            _ => locks.push((key, vec![row])),
        }
    }
    locks.into_iter().map(|(key, rows)| Ok((key, queue(&rows)?))).collect()
}

fn queue(rows: &[&MySqlRow]) -> Result<Vec<Entry>> {
    let holder: &str = column(rows[0], 1)?;
    if !holder.starts_with(OURS) {
        return Ok(vec![Entry::new(holder, b"").holding(None)]);
    }
    let mut claims = Vec::new();
    for row in rows {
        if let Some(id) = column::<Option<&str>>(row, 2)? {
            claims
                .push((Entry::new(id, column(row, 4)?).revoked(column(row, 5)?), column(row, 3)?));
        }
    }
    Ok(Entry::queue(claims))
}

pub(crate) async fn revoke(store: &Store, key: Key, entry: &Entry, force: bool) -> Result<()> {
    if entry.holder.is_none() {
        let (key, holder) = (literal(key), literal(&entry.id));
        let delete = format!(
            "DELETE FROM distributed_lock WHERE unique_mutex = {key} AND {HOLDER} = {holder}"
        );
        return if force { store.server.query(&delete).await.map(drop) } else { Ok(()) };
    }
    let id = parse_id(&entry.id)?;
    if force {
        let leaving = vec![Leaver { key, id, mode: entry.mode }];
        return store
            .apply(&Change { leaving, ..Change::default() }, Look::default())
            .await
            .map(drop);
    }
    let mark = format!("UPDATE distributed_lock_claim SET revoked = TRUE WHERE id = '{id}'");
    store.server.query(&mark).await.map(drop)
}
