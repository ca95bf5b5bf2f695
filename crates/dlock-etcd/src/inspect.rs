//! Seeing and revoking claims.

use dlock_core::backend::Page;
use dlock_core::{Entry, Error, Listing, Result};
use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp};

use crate::format::{self, Keys, REVOKED, after, is_revoked};
use crate::{connection::Connection, error::convert};

/// The most keys in a page, but for the rest of its last lock's queue.
const PAGE: i64 = 1000;

pub(crate) async fn entries(
    connection: &Connection,
    keys: &Keys,
    name: &str,
) -> Result<Vec<Entry>> {
    Ok(in_order(&read(connection, keys, name).await?))
}

pub(crate) async fn list(
    connection: &Connection,
    keys: &Keys,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page> {
    let start = keys.starting(prefix);
    let range = GetOptions::new().with_range(after(&start)).with_limit(PAGE);
    let from = match cursor {
        Some(cursor) => {
            hex::decode(cursor).map_err(|_| Error::invalid("the cursor is malformed"))?
        }
        // No lock's key is the start itself, and etcd takes no empty key.
        None => successor(start.as_bytes()),
    };
    let found = connection.kv().get(from, Some(range)).await.map_err(convert)?;

    let mut page = Page::default();
    for stored in found.kvs().chunk_by(|a, b| keys.name(a.key()) == keys.name(b.key())) {
        if let Some(name) = keys.name(stored[0].key()) {
            page.locks.push(Listing { name, entries: in_order(stored) });
        }
    }
    if let Some(last) = found.kvs().last().filter(|_| found.more()) {
        let mut next = successor(last.key());
        // The page may have ended inside a queue.
        if let (Some(name), Some(lock)) = (keys.name(last.key()), page.locks.last_mut()) {
            lock.entries = entries(connection, keys, &name).await?;
            next = after(&keys.queue(&name));
        }
        page.next = Some(hex::encode(next));
    }
    page.locks.retain(|lock| lock.name.starts_with(prefix));
    Ok(page)
}

pub(crate) async fn revoke(
    connection: &Connection,
    keys: &Keys,
    name: &str,
    entry: &Entry,
    force: bool,
) -> Result<()> {
    let queue = read(connection, keys, name).await?;
    let Some(stored) = queue.iter().find(|stored| id(stored) == entry.id) else { return Ok(()) };
    let key = stored.key();
    let change = if force {
        TxnOp::delete(key, None)
    } else if is_revoked(stored) {
        return Ok(());
    } else {
        let same_lease = PutOptions::new().with_ignore_lease();
        TxnOp::put(key, [REVOKED, stored.value()].concat(), Some(same_lease))
    };
    // By now the key may be gone, or belong to a later claim.
    let same = Compare::create_revision(key, CompareOp::Equal, stored.create_revision());
    connection.commit(Txn::new().when([same]).and_then([change])).await.map(drop)
}

async fn read(connection: &Connection, keys: &Keys, name: &str) -> Result<Vec<KeyValue>> {
    let queue = Some(GetOptions::new().with_prefix());
    Ok(connection.kv().get(keys.queue(name), queue).await.map_err(convert)?.take_kvs())
}

fn in_order(queue: &[KeyValue]) -> Vec<Entry> {
    let mut queue: Vec<_> = queue.iter().collect();
    queue.sort_by_key(|stored| stored.create_revision());
    Entry::queue(queue.iter().map(|it| (format::entry(id(it), it), it.create_revision() as u64)))
}

/// The key's last segment and its create revision, since later claims use the key again.
fn id(stored: &KeyValue) -> String {
    let segment = stored.key().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    format!("{}@{}", String::from_utf8_lossy(segment), stored.create_revision())
}

fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
