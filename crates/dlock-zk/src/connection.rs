//! One TCP connection of the session. It is never repaired, only replaced.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{cell::Cell, future::poll_fn};

use dlock_core::backend::{Moment, Notifier, locked};
use dlock_core::{Profile, Result};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use zookeeper_client::{
    Acl, Client, Connector, Error as ZkError, MultiWriteError, MultiWriteResult, MultiWriter,
};

use crate::claims::Claims;
use crate::error::{classify, is_outage};
use crate::format::Root;
use crate::lease::Lease;
use crate::wake::Poke;

/// What outlives a connection.
#[derive(Debug)]
pub(crate) struct Shared {
    pub root: Root,
    pub acl: Vec<Acl>,
    pub notifier: Notifier,
    pub claims: Mutex<Claims>,
}

/// The driver's I/O. It ends with the connection, and dropping it closes the socket.
pub(crate) type Io = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A handshake that succeeded.
pub(crate) struct Dialled {
    pub client: Client,
    pub io: Io,
    pub began: Moment,
}

/// Connects to one server, and takes the task that the driver would spawn.
///
/// Left to itself, that task cannot be stopped. It reconnects with a backoff that outlasts a lease,
/// takes the session back from a newer connection, and then sends the requests that it had queued.
pub(crate) async fn dial(connector: Connector, address: &str) -> Result<Dialled, ZkError> {
    struct Catch(Cell<Option<Io>>);
    impl spawns_core::Spawn for Catch {
        fn spawn(&self, task: spawns_core::Task) {
            self.0.set(Some(Box::into_pin(task.future)));
        }
    }

    let began = Moment::now();
    let mut connecting = pin!(connector.connect(address));
    let (client, task) = poll_fn(|context| {
        let catch = Catch(Cell::new(None));
        let _scope = spawns_core::enter(&catch);
        connecting.as_mut().poll(context).map_ok(|client| (client, catch.0.take()))
    })
    .await?;
    let task = task.ok_or_else(|| ZkError::UnexpectedError("the driver has no task".into()))?;
    let mut state = client.state_watcher();
    let io = Box::pin(async move {
        tokio::select! {
            biased;
            _ = state.changed() => {}
            () = task => {}
        }
    });
    Ok(Dialled { client, io, began })
}

/// The results of a multi, or the index of the operation that stopped it all, and why.
pub(crate) type Outcome = Result<Vec<MultiWriteResult>, (usize, ZkError)>;

#[derive(Debug)]
pub(crate) struct Connection {
    pub client: Client,
    pub shared: Arc<Shared>,
    pokes: mpsc::UnboundedSender<Poke>,
    lease: Mutex<Lease>,
    discarded: AtomicBool,
    on_discard: Notify,
}

impl Connection {
    pub(crate) fn new(
        client: Client,
        dialled: Moment,
        shared: Arc<Shared>,
        pokes: mpsc::UnboundedSender<Poke>,
    ) -> Self {
        let lease = Mutex::new(Lease::new(client.session_timeout(), dialled));
        Self { client, shared, pokes, lease, discarded: false.into(), on_discard: Notify::new() }
    }

    pub(crate) fn claims(&self) -> MutexGuard<'_, Claims> {
        locked(&self.shared.claims)
    }

    /// Says that this client's waiters on a lock have changed.
    pub(crate) fn poke(&self, poke: Poke) {
        let _ = self.pokes.send(poke);
    }

    pub(crate) fn discard(&self) {
        self.discarded.store(true, SeqCst);
        self.on_discard.notify_one();
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.discarded.load(SeqCst)
    }

    /// Beats every T/16, in place of the driver's pings, until the connection is of no more use.
    pub(crate) async fn beat(&self) {
        let ttl = self.client.session_timeout();
        let beating = async {
            let mut sent = Moment::now();
            loop {
                sleep((ttl / 16).saturating_sub(sent.elapsed())).await;
                sent = Moment::now();
                match timeout(Profile::timeout(ttl), self.client.check_stat("/")).await {
                    Ok(Ok(_) | Err(ZkError::NoAuth)) => {
                        locked(&self.lease).beat(sent, Moment::now());
                    }
                    _ => return,
                }
            }
        };
        tokio::select! {
            () = beating => {}
            () = self.on_discard.notified() => {}
        }
    }

    /// Sends a multi at once. Even one that is refused has passed through the leader and a quorum.
    pub(crate) fn commit<'a>(
        &'a self,
        mut multi: MultiWriter<'a>,
    ) -> impl Future<Output = Result<Outcome>> + use<'a> {
        let expiry = self.within_reach();
        let reply = multi.commit();
        async move {
            let outcome = match reply.await {
                Ok(results) => Ok(results),
                Err(MultiWriteError::OperationFailed { index, source }) if !is_outage(&source) => {
                    Err((index, source))
                }
                Err(error) => return Err(classify(error.into())),
            };
            locked(&self.lease).confirm(expiry);
            Ok(outcome)
        }
    }

    /// The least write: a check that the root is there. Later reads see all earlier writes.
    pub(crate) async fn probe(&self) -> Result<Outcome> {
        let mut multi = self.client.new_multi_writer();
        multi.add_check_version(self.shared.root.path(), -1).map_err(classify)?;
        self.commit(multi).await
    }

    /// The expiry of the session that a write could prove now.
    pub(crate) fn within_reach(&self) -> Moment {
        locked(&self.lease).within_reach(Moment::now())
    }

    /// Proves an expiry that is within reach, unless a write has done so already.
    pub(crate) async fn prove(&self, expiry: Moment) -> Result<()> {
        if locked(&self.lease).proven() < Some(expiry) {
            let _ = self.probe().await?;
        }
        Ok(())
    }
}
