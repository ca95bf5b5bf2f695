//! Seeing and revoking claims.

use std::collections::HashMap;

use dlock_core::backend::Page;
use dlock_core::{Entry, Error, ErrorKind, Listing, Result};

use crate::connection::Context;
use crate::error;
use crate::format::{Action, Answer, Step};
use crate::protocol::Servers;

/// The answers of each server that keeps a copy of the locks, or `None` where one gave none.
type Copies = Vec<Option<Vec<Answer>>>;

pub(crate) async fn apply(servers: &Servers, steps: Vec<Step>) -> Result<Copies> {
    match servers {
        Servers::Routed(route) => {
            Ok(vec![Some(route.run(&steps).await?.answers.into_iter().collect::<Result<_>>()?)])
        }
        Servers::RedLock(redlock) => redlock.survey(steps).await,
    }
}

pub(crate) async fn entries(
    servers: &Servers,
    context: &Context,
    name: &str,
) -> Result<Vec<Entry>> {
    Ok(merge(&queues(&apply(servers, vec![look(context, name)]).await?, 0)))
}

/// Scans one server after another. The cursor is a server's number and that server's own cursor.
pub(crate) async fn list(
    servers: &Servers,
    context: &Context,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page> {
    let cursor = cursor.unwrap_or("0 0").split_once(' ');
    let (server, cursor): (usize, u64) = cursor
        .and_then(|(server, cursor)| Some((server.parse().ok()?, cursor.parse().ok()?)))
        .ok_or_else(|| Error::invalid("the cursor is not from a list of Redis locks"))?;
    let (nodes, copied) = match servers {
        Servers::Routed(route) => (route.primaries().await?, false),
        Servers::RedLock(redlock) => (redlock.nodes.clone(), true),
    };
    let Some(node) = nodes.get(server) else { return Ok(Page::default()) };

    let pattern = starting_with(&[&context.prefix, prefix].concat());
    let (cursor, keys) = if copied {
        // Every lock that is held is on some other server too.
        let scanned = tokio::time::timeout(context.patience(), node.scan(&pattern, cursor)).await;
        match scanned.unwrap_or_else(|_| Err(error::silent(node.address()))) {
            Err(error) if error.kind() == ErrorKind::Unavailable => (0, Vec::new()),
            scanned => scanned?,
        }
    } else {
        node.scan(&pattern, cursor).await?
    };
    let name = |key| Some(String::from_utf8(key).ok()?.strip_prefix(&context.prefix)?.to_owned());
    let names: Vec<_> = keys.into_iter().filter_map(name).filter(|name| !name.is_empty()).collect();

    let copies = apply(servers, names.iter().map(|name| look(context, name)).collect()).await?;
    let listing = |(index, name)| {
        let queues = queues(&copies, index);
        let listed_before = copied && queues[..server].iter().any(|queue| !queue.is_empty());
        (!listed_before).then(|| Listing { name, entries: merge(&queues) })
    };
    let server = server + usize::from(cursor == 0);
    Ok(Page {
        locks: names.into_iter().enumerate().filter_map(listing).collect(),
        next: (server < nodes.len()).then(|| format!("{server} {cursor}")),
    })
}

fn look(context: &Context, name: &str) -> Step {
    Step::new(Action::Inspect, &context.prefix, name, String::new())
}

/// A pattern for SCAN in which `text` stays text.
fn starting_with(text: &str) -> String {
    text.chars().flat_map(|character| ['\\', character]).chain(['*']).collect()
}

/// Each server's queue for one step.
fn queues(copies: &Copies, step: usize) -> Vec<&[Entry]> {
    let queue =
        |answers| match Option::as_ref(answers).and_then(|answers: &Vec<_>| answers.get(step)) {
            Some(Answer::Entries(entries)) => &entries[..],
            _ => &[],
        };
    copies.iter().map(queue).collect()
}

/// A claim counts if a majority has it, and holds if a majority says so. One server is its own
/// majority.
fn merge(queues: &[&[Entry]]) -> Vec<Entry> {
    let is_majority = |count: usize| count > queues.len() / 2;
    let mut copies = HashMap::<&str, Vec<&Entry>>::new();
    for entry in queues.iter().copied().flatten() {
        copies.entry(&entry.id).or_default().push(entry);
    }
    let merged = |entry: &Entry| {
        let copies = copies.remove(&*entry.id).filter(|copies| is_majority(copies.len()))?;
        let holding: Vec<_> = copies.iter().filter(|copy| copy.held).collect();
        let mut entry = entry.clone().revoked(copies.iter().any(|copy| copy.revoked));
        entry.held = is_majority(holding.len());
        let agreed = |token: &_| {
            is_majority(holding.iter().filter(|copy| copy.token == Some(*token)).count())
        };
        let tokens = holding.iter().filter_map(|copy| copy.token).filter(|_| entry.held);
        // Until a majority has one token, the highest is the one that it is settling on.
        entry.token = tokens.clone().find(agreed).or(tokens.max());
        Some(entry)
    };
    let mut entries: Vec<_> = queues.iter().copied().flatten().filter_map(merged).collect();
    entries.sort_by_key(|entry| !entry.held);
    entries
}
