//! The one stream that carries a client's watches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::backend::locked;
use etcd_client::Error::WatchError;
use etcd_client::{Event, ResponseHeader, WatchResponse};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::wake::{Deletion, Order, Waiters};
use crate::{connection::Connection, format};

/// From one sweep of idle watches to the next.
const SWEEP: Duration = Duration::from_millis(500);

/// The pause after a stream has failed, which bounds how often a new one is tried.
const PAUSE: Duration = Duration::from_millis(50);

type Result = std::result::Result<(), etcd_client::Error>;

/// Runs the stream. It opens no connection: it follows the one on which waiters get their answers.
pub(crate) struct Watcher {
    waiters: Arc<Mutex<Waiters>>,
    /// The task, and the number of its connection.
    running: Mutex<Option<(AbortHandle, usize)>>,
}

impl Watcher {
    pub(crate) fn new(waiters: Arc<Mutex<Waiters>>) -> Self {
        Self { waiters, running: Mutex::default() }
    }

    /// Makes sure that a stream runs on this connection, or on a later one.
    pub(crate) fn follow(&self, connection: &Arc<Connection>) {
        let (mut running, mut waiters) = (locked(&self.running), locked(&self.waiters));
        let in_place = running.as_ref().is_some_and(|&(_, number)| number >= connection.number);
        if waiters.is_empty() || in_place && waiters.is_attached() {
            return;
        }
        let (sender, orders) = unbounded_channel();
        waiters.attach(sender);
        let task = tokio::spawn(run(connection.clone(), self.waiters.clone(), orders));
        if let Some((old, _)) = running.replace((task.abort_handle(), connection.number)) {
            old.abort();
        }
    }

    pub(crate) fn stop(&self) {
        if let Some((task, _)) = locked(&self.running).take() {
            task.abort();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn run(
    connection: Arc<Connection>,
    waiters: Arc<Mutex<Waiters>>,
    mut orders: UnboundedReceiver<Order>,
) {
    let serve = async {
        if let Err(error) = stream(connection, &waiters, &mut orders).await {
            tracing::debug!(%error, "the watch stream ended");
        }
        sleep(PAUSE).await;
        orders.close();
        // Their answers bring a new stream.
        locked(&waiters).wake_all();
    };
    let sweep = async {
        loop {
            sleep(SWEEP).await;
            locked(&waiters).sweep();
        }
    };
    tokio::join!(serve, sweep);
}

async fn stream(
    connection: Arc<Connection>,
    waiters: &Mutex<Waiters>,
    orders: &mut UnboundedReceiver<Order>,
) -> Result {
    // The driver opens a stream only together with a watch, and every first order is for one.
    let Some(Order::Start(key, options)) = orders.recv().await else { return Ok(()) };
    let mut client = connection.client.watch_client().max_decoding_message_size(usize::MAX);
    let (mut requests, mut responses) = client.watch(key, Some(options)).await?.split();
    let send = async {
        while let Some(order) = orders.recv().await {
            match order {
                Order::Start(key, options) => requests.watch(key, Some(options)).await?,
                Order::Cancel(id) => requests.cancel(id).await?,
            }
        }
        Ok(())
    };
    let receive = async {
        while let Some(response) = responses.message().await? {
            hear(&response, &mut locked(waiters))?;
        }
        Ok(())
    };
    tokio::select! {
        result = send => result,
        result = receive => result,
    }
}

fn hear(response: &WatchResponse, waiters: &mut Waiters) -> Result {
    let id = response.watch_id();
    if response.canceled() {
        // A refused watch has no id. The usual cause is that the stream's auth token has expired.
        if id < 0 || waiters.wants(id) {
            return Err(WatchError(format!("cancelled by etcd: {}", response.cancel_reason())));
        }
    } else if response.created() {
        waiters.started(id, response.header().map_or(i64::MAX, ResponseHeader::revision));
    } else if !response.events().is_empty() {
        let deletions = response.events().iter().map(deletion).collect::<Option<_>>();
        waiters.deleted(id, deletions.ok_or(WatchError("a deleted key was compacted".into()))?);
    }
    Ok(())
}

fn deletion(event: &Event) -> Option<Deletion> {
    let (revision, before) = (event.kv()?.mod_revision(), event.prev_kv()?);
    Some(Deletion { revision, created: before.create_revision(), mode: format::mode(before) })
}
