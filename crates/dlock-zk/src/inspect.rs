//! Reading and revoking the claims of others.

use dlock_core::backend::{Page, escape, unescape};
use dlock_core::{Entry, Error, Listing, Result};
use zookeeper_client::{Error as ZkError, MultiReadResult, MultiReader};

use crate::connection::Connection;
use crate::error::classify;
use crate::format::Child;

/// The most locks on a page.
const PAGE: usize = 1000;

/// The most reads in a request, which the server limits to 1 MB.
const READS: usize = 250;

pub(crate) async fn inspect(connection: &Connection, name: &str) -> Result<Vec<Entry>> {
    catch_up(connection).await?;
    let mut locks = read_locks(connection, vec![name.into()]).await?;
    Ok(locks.pop().map(|lock| lock.entries).unwrap_or_default())
}

/// The server cannot page through children, so the names are read once, and the cursor is the rest.
pub(crate) async fn list(on: &Connection, prefix: &str, cursor: Option<&str>) -> Result<Page> {
    let all;
    let rest = match cursor {
        Some(rest) => rest,
        None => {
            catch_up(on).await?;
            let mut children = match on.client.list_children(on.shared.root.path()).await {
                Err(ZkError::NoNode) => Vec::new(),
                children => children.map_err(classify)?,
            };
            children.retain(|child| {
                let name = unescape(child);
                name.starts_with(prefix) && escape(&name).to_string() == *child
            });
            all = children.join("/");
            &all
        }
    };
    let mut children = rest.splitn(PAGE + 1, '/').filter(|child| !child.is_empty());
    let names = children.by_ref().take(PAGE).map(unescape).collect();
    let next = children.next().map(String::from);
    Ok(Page { locks: read_locks(on, names).await?, next })
}

/// Marks a claim by writing its data again, which raises its version.
pub(crate) async fn revoke(on: &Connection, name: &str, entry: &Entry, force: bool) -> Result<()> {
    if entry.id.contains('/') {
        return Err(Error::invalid("the entry does not come from ZooKeeper"));
    }
    let (client, path) = (&on.client, on.shared.root.child(name, &entry.id));
    let mark = async {
        let (record, _) = client.get_data(&path).await?;
        client.set_data(&path, &record, None).await.map(drop)
    };
    match if force { client.delete(&path, None).await } else { mark.await } {
        Err(ZkError::NoNode) => Ok(()),
        result => result.map_err(classify),
    }
}

/// A follower may lag behind what other clients have been told.
async fn catch_up(connection: &Connection) -> Result<()> {
    connection.client.sync("/").await.map_err(classify)
}

async fn read_locks(connection: &Connection, names: Vec<String>) -> Result<Vec<Listing>> {
    let root = &connection.shared.root;
    let paths = names.iter().map(|name| root.lock(name)).collect();
    let listings = read(connection, paths, |multi, path| multi.add_get_children(path)).await?;
    let (mut queues, mut paths) = (Vec::new(), Vec::new());
    for (name, listing) in names.into_iter().zip(listings) {
        if let MultiReadResult::Children { children } = listing {
            let queue = Child::queue(children);
            paths.extend(queue.iter().map(|child| root.child(&name, &child.name)));
            queues.push((name, queue));
        }
    }
    let mut nodes =
        read(connection, paths, |multi, path| multi.add_get_data(path)).await?.into_iter();
    let lock = |(name, queue): (String, Vec<Child>)| {
        let mut entries = Entry::queue(queue.into_iter().zip(&mut nodes).filter_map(entry));
        // Other clients have no tokens.
        entries.iter_mut().filter(|entry| entry.holder.is_none()).for_each(|it| it.token = None);
        Listing { name, entries }
    };
    Ok(queues.into_iter().map(lock).collect())
}

fn entry((child, node): (Child, MultiReadResult)) -> Option<(Entry, u64)> {
    let MultiReadResult::Data { data, stat } = node else { return None };
    let mut entry = Entry::new(child.name, &data).revoked(stat.version != 0);
    entry.mode = child.mode;
    Some((entry, stat.czxid as u64))
}

/// Reads each path. The only failure among the results is a node that is gone.
async fn read(
    connection: &Connection,
    paths: Vec<String>,
    add: impl Fn(&mut MultiReader<'_>, &str) -> Result<(), ZkError>,
) -> Result<Vec<MultiReadResult>> {
    let mut results = Vec::new();
    for paths in paths.chunks(READS) {
        let mut multi = connection.client.new_multi_reader();
        paths.iter().try_for_each(|path| add(&mut multi, path)).map_err(classify)?;
        for result in multi.commit().await.map_err(classify)? {
            match result {
                MultiReadResult::Error { err } if err != ZkError::NoNode => {
                    return Err(classify(err));
                }
                result => results.push(result),
            }
        }
    }
    Ok(results)
}
