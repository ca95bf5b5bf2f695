//! The task that keeps a session: it resumes it after each lost connection, and replaces it when
//! it has ended.

use std::sync::{Arc, Mutex, Weak};
use std::{future::pending, time::Duration};

use dlock_core::backend::{Moment, Notifier, Settings, locked};
use dlock_core::{ErrorKind, Result};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use zookeeper_client::{Acl, Error as ZkError, SessionInfo};

use crate::claims::{Claims, Found};
use crate::connection::{Connection, Dialled, Shared};
use crate::error::{classify, is_outage, lost_connection};
use crate::format::Root;
use crate::servers::Servers;
use crate::wake;

/// The connection for calls to use, or why there is none.
type Current = Result<Weak<Connection>>;

/// The handle on the task. Dropping it ends the task, and leaves the session to expire.
#[derive(Debug)]
pub(crate) struct Session {
    pub ttl: Duration,
    pub shared: Arc<Shared>,
    current: watch::Receiver<Current>,
    stop: Arc<Notify>,
    task: Mutex<JoinSet<()>>,
}

impl Session {
    pub(crate) async fn start(
        mut servers: Servers,
        ttl: Duration,
        root: Root,
        acl: Vec<Acl>,
        notifier: Notifier,
    ) -> Result<Self> {
        let first = servers.reach(ttl).await?;
        let ttl = first.client.session_timeout();
        let shared = Arc::new(Shared { root, acl, notifier, claims: Mutex::default() });
        let (publish, current) = watch::channel(Err(lost_connection()));
        let stop = Arc::new(Notify::new());
        let keeper = Keeper { servers, ttl, shared: shared.clone(), publish, abandoned: None };
        let mut task = JoinSet::new();
        task.spawn(keeper.run(first, stop.clone()));
        let session = Self { ttl, shared, current, stop, task: Mutex::new(task) };

        // ZooKeeper accepts any password, and a wrong one shows only as a missing right.
        let outcome = loop {
            let connection = session.connection().await?;
            match connection.probe().await {
                Err(error) if error.kind() == ErrorKind::Unavailable => connection.discard(),
                outcome => break outcome?,
            }
        };
        match outcome {
            Ok(_) | Err((_, ZkError::NoNode)) => Ok(session),
            Err((_, error)) => {
                session.close().await;
                Err(classify(error))
            }
        }
    }

    /// The connection. If there is none, it waits for a try at every server.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut current = self.current.clone();
        let mut waited = false;
        loop {
            match &*current.borrow_and_update() {
                Ok(connection) => {
                    if let Some(open) = connection.upgrade().filter(|open| !open.is_discarded()) {
                        return Ok(open);
                    }
                }
                Err(error) if waited => return Err(error.clone()),
                Err(_) => {}
            }
            current.changed().await.map_err(|_| lost_connection())?;
            waited = true;
        }
    }

    /// Ends the session on the server too, if that can be reached.
    pub(crate) async fn close(&self) {
        self.stop.notify_one();
        let mut task = std::mem::take(&mut *locked(&self.task));
        task.join_next().await;
    }
}

struct Keeper {
    servers: Servers,
    ttl: Duration,
    shared: Arc<Shared>,
    publish: watch::Sender<Current>,
    /// A session that was given up, and may still have nodes.
    abandoned: Option<SessionInfo>,
}

impl Keeper {
    async fn run(mut self, mut dialled: Dialled, stop: Arc<Notify>) {
        let (mut resumed, mut last_used) = (false, Moment::now());
        loop {
            let Dialled { client, mut io, began } = dialled;
            let session = client.session().clone();
            let (pokes, poked) = mpsc::unbounded_channel();
            let connection = Arc::new(Connection::new(client, began, self.shared.clone(), pokes));
            let mut used = false;
            // One task, because the driver's watchers panic if they are polled after its I/O is gone.
            let stopping = tokio::select! {
                biased;
                () = &mut io => false,
                () = stop.notified() => true,
                () = connection.beat() => false,
                () = wake::run(&connection, poked) => false,
                _ = self.serve(&connection, resumed, &mut used) => false,
            };
            connection.discard();
            drop(connection);
            if stopping {
                // With its last client gone, the driver closes the session.
                return io.await;
            }
            drop(io);
            tracing::debug!(server = %self.servers.host(), "lost the connection to ZooKeeper");
            if used {
                last_used = Moment::now();
            }
            dialled = tokio::select! {
                dialled = self.redial(session, last_used, !used) => dialled,
                () = stop.notified() => return,
            };
            resumed = true;
        }
    }

    /// Hands a connection to the calls. It returns only with an error.
    async fn serve(&mut self, on: &Arc<Connection>, resumed: bool, used: &mut bool) -> Result<()> {
        if resumed {
            // The server now refuses what earlier connections sent, so every doubt can be settled.
            let _ = on.probe().await?;
            reconcile(on).await?;
        }
        *used = true;
        let _ = self.publish.send(Ok(Arc::downgrade(on)));
        if resumed {
            // Their watches ended with the last connection.
            self.shared.notifier.wake_all();
            if let Some(old) = self.abandoned.take()
                && let Ok(Dialled { client, io, .. }) =
                    self.servers.dial(self.ttl, Some(old), self.ttl).await
            {
                // Closing it frees its nodes. A server that restarted would keep them for T more.
                drop(client);
                io.await;
            }
            // A request that the server had read before the handshake may yet have overtaken it.
            sleep(self.ttl / 2).await;
            while reconcile(on).await? {
                sleep(self.ttl / 2).await;
            }
        }
        pending().await
    }

    async fn redial(&mut self, session: SessionInfo, last_used: Moment, failed: bool) -> Dialled {
        let mut session = Some(session);
        let pause = (self.ttl / 64).min(Duration::from_millis(250));
        // A silent server must not use up the lease while another may answer. If most are slow, giving
        // up on a handshake only adds to their load, so the limit grows.
        let mut limit = Settings::CONNECT_TIMEOUT;
        if self.servers.count() > 1 {
            limit = limit.min(self.ttl / 8);
        }
        if failed {
            sleep(pause).await;
        }
        loop {
            let (mut failure, mut slow) = (lost_connection(), 0);
            for _ in 0..self.servers.count() {
                self.servers.move_on();
                // No guard is valid any more. If only replies are lost, further tries to resume
                // would keep the nodes alive for ever.
                if session.is_some() && last_used.elapsed() >= self.ttl {
                    self.abandoned = session.take();
                    self.end_claims();
                }
                let mut dialled = self.servers.dial(self.ttl, session.clone(), limit).await;
                if matches!(dialled, Err(ZkError::SessionExpired)) && session.take().is_some() {
                    self.end_claims();
                    dialled = self.servers.dial(self.ttl, None, limit).await;
                }
                match dialled {
                    Ok(dialled) => return dialled,
                    Err(error) => {
                        slow += usize::from(error == ZkError::Timeout);
                        failure = Some(classify(error))
                            .filter(|error| error.kind() != ErrorKind::Unavailable)
                            .unwrap_or_else(|| self.servers.unreachable());
                    }
                }
            }
            let _ = self.publish.send(Err(failure));
            if slow * 2 > self.servers.count() || session.is_none() {
                limit = Settings::CONNECT_TIMEOUT.min(limit * 2);
            }
            sleep(pause).await;
        }
    }

    fn end_claims(&self) {
        tracing::debug!("the ZooKeeper session has ended, and will be replaced");
        *locked(&self.shared.claims) = Claims::default();
    }
}

/// Gives each of the session's nodes to its claim, or deletes it. Says whether any was unknown.
async fn reconcile(connection: &Connection) -> Result<bool> {
    let Shared { root, notifier, .. } = &*connection.shared;
    let paths = connection.client.list_ephemerals(root.path()).await.map_err(classify)?;
    let mut surprised = false;
    for path in paths {
        let found = connection.claims().adopt(notifier.client(), &path);
        surprised |= found != Found::Known;
        if found == Found::Stray
            && let Err(error) = connection.client.delete(&path, None).await
            && is_outage(&error)
        {
            return Err(classify(error));
        }
    }
    Ok(surprised)
}
