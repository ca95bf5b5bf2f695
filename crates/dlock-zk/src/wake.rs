//! Waiting for a turn: one follower for each lock on which this client has waiters.
//!
//! Nobody can join a queue ahead of a claim, so one listing says whom to outlast. The follower
//! watches the nearest of them and the waiter's own node. The server sends events in order, so when
//! the last one ahead goes and the waiter's own watch is silent, the grant needs no request.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use dlock_core::Mode;
use dlock_core::backend::Claim;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc};
use zookeeper_client::{Error as ZkError, EventType, MultiReadResult};

use crate::connection::Connection;
use crate::format::{self, Child};

/// With more claims than this to ask about, the queue is listed again.
const ASK_AT_MOST: usize = 128;

/// A lock whose claims have changed, with its queue if that was just listed.
pub(crate) type Poke = (Arc<str>, Vec<Child>);

/// Runs the followers of one connection.
pub(crate) async fn run(connection: &Connection, mut pokes: mpsc::UnboundedReceiver<Poke>) {
    let mut bells = HashMap::<Arc<str>, Arc<Notify>>::new();
    let mut followers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(name) = followers.next() => drop(bells.remove(&name)),
            poke = pokes.recv() => {
                let Some((name, queue)) = poke else { return };
                if let Some(bell) = bells.get(&name) {
                    bell.notify_one();
                } else if connection.claims().first_waiter(&name).is_some() {
                    let bell = bells.entry(name.clone()).or_default().clone();
                    followers.push(Follower::new(connection, name, queue).run(bell));
                }
            }
        }
    }
}

struct Follower<'a> {
    connection: &'a Connection,
    name: Arc<str>,
    /// The last listing, less the children that are known to be gone.
    queue: Vec<Child>,
    /// The children with a watch, and the zxid that created each.
    watched: HashMap<String, u64>,
    /// Each gives its child's name, and whether that was deleted.
    events: FuturesUnordered<BoxFuture<'static, (String, bool)>>,
    /// Whether a child went since the unwatched ones were last asked about.
    moved: bool,
}

impl<'a> Follower<'a> {
    fn new(connection: &'a Connection, name: Arc<str>, queue: Vec<Child>) -> Self {
        let (watched, events) = Default::default();
        Self { connection, name, queue, watched, events, moved: false }
    }

    async fn run(mut self, bell: Arc<Notify>) -> Arc<str> {
        loop {
            while let Some(Some(event)) = self.events.next().now_or_never() {
                self.hear(event);
            }
            let waiter = self.connection.claims().first_waiter(&self.name);
            match waiter {
                Some((claim, sequence)) => match self.advance(&claim, sequence).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    // The next renewal round looks at the queue, and starts another follower.
                    Err(_) => return self.name,
                },
                None if self.watched.is_empty() => return self.name,
                // Removing a holder's watch would take a request, and its release does it for free.
                None if self.connection.claims().has_node(&self.name, None) => {}
                None => return self.name,
            }
            tokio::select! {
                Some(event) = self.events.next() => self.hear(event),
                () = bell.notified() => {}
            }
        }
    }

    fn hear(&mut self, (child, deleted): (String, bool)) {
        self.watched.remove(&child);
        if deleted && let Some(ahead) = format::ahead(&self.queue, &child) {
            self.queue.remove(ahead.len());
            self.moved = true;
        }
    }

    /// Takes the next step for the first waiter, or says that there is only waiting to do.
    async fn advance(&mut self, claim: &Claim, sequence: u32) -> Result<bool, ZkError> {
        let (connection, own) = (self.connection, format::child_name(claim, sequence));
        let Some(ahead) = format::ahead(&self.queue, &own) else {
            self.list().await?;
            if format::ahead(&self.queue, &own).is_none() {
                connection.claims().forget(claim);
                connection.shared.notifier.wake(claim.id);
            }
            return Ok(true);
        };
        let admitted = claim.mode.admits(ahead.iter().map(|child| child.mode)).unwrap_or(false);
        if admitted && let Some(&token) = self.watched.get(&own) {
            connection.claims().grant(claim, token);
            connection.shared.notifier.granted(claim.id, token);
            self.moved = false;
            return Ok(true);
        }

        // One of the nearest `places` must go before the waiter holds. Watching one more gives time
        // to ask about the rest before the hand-off.
        let places =
            if let Mode::Permit(permits) = claim.mode { permits.get() as usize } else { 1 };
        let shares = |child: &Child| (claim.mode, child.mode) == (Mode::Shared, Mode::Shared);
        let blockers = ahead.iter().rev().filter(|child| !admitted && !shares(child));
        let blockers = blockers.map(|child| &child.name);
        let unwatched = |child: &&String| !self.watched.contains_key(*child);
        let nearest = blockers.clone().take(places.saturating_add(1)).filter(unwatched);
        if self.moved && nearest.clone().next().is_some() && blockers.clone().nth(places).is_some()
        {
            let doubtful = blockers.filter(unwatched).take(ASK_AT_MOST + 1).cloned().collect();
            self.prune(doubtful).await?;
            return Ok(true);
        }
        let due: Vec<_> = nearest.chain(Some(&own).filter(unwatched)).cloned().collect();
        let progress = !due.is_empty();
        self.watch(due).await?;
        Ok(progress)
    }

    async fn list(&mut self) -> Result<(), ZkError> {
        let Connection { client, shared, .. } = self.connection;
        self.moved = false;
        self.queue = match client.list_children(&shared.root.lock(&self.name)).await {
            Err(ZkError::NoNode) => Vec::new(),
            children => Child::queue(children?),
        };
        Ok(())
    }

    /// Forgets those of the children that are gone.
    async fn prune(&mut self, children: Vec<String>) -> Result<(), ZkError> {
        if children.len() > ASK_AT_MOST {
            return self.list().await;
        }
        let Connection { client, shared, .. } = self.connection;
        self.moved = false;
        let mut multi = client.new_multi_reader();
        for child in &children {
            multi.add_get_data(&shared.root.child(&self.name, child))?;
        }
        let gone: HashSet<_> = (children.iter().zip(multi.commit().await?))
            .filter(|(_, result)| matches!(result, MultiReadResult::Error { err: ZkError::NoNode }))
            .map(|(child, _)| child)
            .collect();
        if !gone.is_empty() {
            self.queue.retain(|child| !gone.contains(&child.name));
        }
        Ok(())
    }

    async fn watch(&mut self, children: Vec<String>) -> Result<(), ZkError> {
        let Connection { client, shared, .. } = self.connection;
        let paths: Vec<_> = children.iter().map(|it| shared.root.child(&self.name, it)).collect();
        let sent: Vec<_> = paths.iter().map(|path| client.get_and_watch_data(path)).collect();
        for (child, reply) in children.into_iter().zip(sent) {
            match reply.await {
                Ok((_, stat, watcher)) => {
                    self.watched.insert(child.clone(), stat.czxid as u64);
                    let event = watcher.changed();
                    let deleted = event.map(|event| event.event_type == EventType::NodeDeleted);
                    self.events.push(deleted.map(|deleted| (child, deleted)).boxed());
                }
                Err(ZkError::NoNode) => self.hear((child, true)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
