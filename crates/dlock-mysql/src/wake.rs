//! Wake-ups, on a server that has no notifications.
//!
//! A client with waiters keeps one connection asleep in a statement that holds a user lock named
//! after the client: its **bell**. Whoever lets one of its claims in rings the bell, by interrupting
//! the query that holds that lock. The client then reads the queues that it waits in. So one
//! connection serves any number of names, and a release wakes only those whose turn has come.
//!
//! No ring is lost between a read and the next sleep: the bell is not held then, so the ring fails
//! and is tried again.
//!
//! The statement sleeps by waiting for another user lock, the **anchor**, which a second connection
//! holds. `SLEEP` will not do: MariaDB's sleepers share a mutex, and a `KILL` that finds it taken can
//! stall every sleeper and every new connection for 2 s.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use dlock_core::backend::{ClaimId, Mode, Notifier, locked};
use dlock_core::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::connection::{Connection, Server, check_writable, column};
use crate::error::{self, NO_SUCH_THREAD, NOT_OWNER_OF_THREAD};
use crate::format::{Change, Key, Row};
use crate::store::{Look, Store};

/// The longest sleep: short of the 10 s at which a server logs a query as slow.
const LONGEST_SLEEP: Duration = Duration::from_secs(8);

/// How long a bell is rung before its client is taken for dead.
const PERSISTENCE: Duration = Duration::from_secs(1);

fn bell(client: u64) -> String {
    format!("'dlock1:{client:016x}'")
}

/// This client's claims that wait.
#[derive(Debug)]
pub(crate) struct Waiters {
    pub notifier: Notifier,
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Debug, Default)]
struct State {
    by_key: HashMap<Key, HashSet<ClaimId>>,
    /// How often the listener has taken the list of names to read.
    reads: u64,
}

impl Waiters {
    pub(crate) fn new(notifier: Notifier) -> Self {
        Self { notifier, state: Mutex::default(), arrived: Notify::new() }
    }

    /// Take this before a claim is entered, for [`add`](Self::add).
    pub(crate) fn mark(&self) -> u64 {
        locked(&self.state).reads
    }

    pub(crate) fn add(&self, key: &Key, claim: ClaimId, mark: u64) {
        let mut state = locked(&self.state);
        // A ring for this claim may have been answered by a read that left its name out.
        if state.reads != mark && !state.by_key.contains_key(key) {
            self.notifier.wake(claim);
        }
        state.by_key.entry(key.clone()).or_default().insert(claim);
        self.arrived.notify_one();
    }

    /// Returns whether the claim was waiting.
    pub(crate) fn remove(&self, key: &Key, claim: ClaimId) -> bool {
        let by_key = &mut locked(&self.state).by_key;
        let Some(claims) = by_key.get_mut(key) else { return false };
        let was_waiting = claims.remove(&claim);
        if claims.is_empty() {
            by_key.remove(key);
        }
        was_waiting
    }

    /// Tells those of a lock's holders that are still waiting here.
    pub(crate) fn grant(&self, key: &Key, holders: &[Row]) {
        for row in holders.iter().filter(|row| self.remove(key, row.id)) {
            if row.revoked {
                self.notifier.wake(row.id);
            } else {
                self.notifier.granted(row.id, row.token);
            }
        }
    }

    /// Wakes a claim of this client, even one that is not added yet. For any other, returns whose
    /// bell to ring.
    pub(crate) fn route(&self, claim: ClaimId) -> Option<u64> {
        let client = (claim.get() >> 64) as u64;
        if client != self.notifier.client() {
            return Some(client);
        }
        self.notifier.wake(claim);
        None
    }

    fn is_empty(&self) -> bool {
        locked(&self.state).by_key.is_empty()
    }

    fn look(&self) -> Look {
        let (mut state, mut look) = (locked(&self.state), Look::default());
        state.reads += 1;
        state.by_key.keys().for_each(|key| look.queues.want(key.clone(), Mode::Exclusive));
        look
    }
}

/// The task that answers this client's bell.
pub(crate) async fn listen(store: Arc<Store>) {
    for attempt in 0_u64.. {
        while store.waiters.is_empty() {
            store.waiters.arrived.notified().await;
        }
        // The server may not have seen the end of the last anchor's connection.
        let anchor = format!("'dlock1:{:016x}:{attempt}'", store.waiters.notifier.client());
        if let Err(error) = listen_while_wanted(&store, &anchor).await {
            tracing::debug!(%error, "cannot listen for wake-ups");
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn listen_while_wanted(store: &Store, anchor: &str) -> Result<()> {
    let Store { server, waiters, .. } = store;
    let (bell, nap) = (bell(waiters.notifier.client()), server.patience.min(LONGEST_SLEEP));
    let drop_anchor = async {
        let (mut keeper, idle) = (server.dedicated().await?, 3 * server.patience.as_secs());
        // A sleeper that we gave up may still hold the bell, and would swallow its rings.
        let statements = format!(
            "SET wait_timeout = {idle}; DO GET_LOCK({anchor}, 0); KILL IS_USED_LOCK({bell})"
        );
        match keeper.query(&statements).await {
            Err(error) if error::cause(&error) != Some(NO_SUCH_THREAD) => Err(error),
            _ => Ok(keeper),
        }
    };
    // An interruption may land late, and must never hit a commit.
    let open = async { tokio::try_join!(drop_anchor, server.dedicated()) };
    let (mut keeper, mut sleeper) = server.within(server.timeout, open).await?;
    // If that one has yet to end, wait for it.
    let seconds = nap.as_secs();
    let statement = format!(
        "SELECT IF(GET_LOCK({bell}, 0), GET_LOCK({anchor}, {seconds}), \
         0 * GET_LOCK({bell}, {seconds})), RELEASE_LOCK({bell}), @@read_only"
    );
    loop {
        let look = waiters.look();
        if !look.queues.is_done() {
            server.within(Duration::ZERO, store.apply(&Change::default(), look)).await?;
        }
        if keeper.idle_for() > server.patience {
            server.within(Duration::ZERO, keeper.query("DO 0")).await?;
        }
        let start = Instant::now();
        server.within(nap, doze(&mut sleeper, &statement, &bell)).await?;
        if start.elapsed() > nap / 2 && waiters.is_empty() {
            break;
        }
    }
    tokio::join!(keeper.close(), sleeper.close());
    Ok(())
}

/// Runs the sleeping statement, and returns with the bell released.
async fn doze(sleeper: &mut Connection, statement: &str, bell: &str) -> Result<()> {
    let mut answers = sleeper.query(statement).await;
    // MySQL skips the rest of a statement that is interrupted.
    while answers.as_ref().is_err_and(error::is_interruption) {
        answers = sleeper.query(&format!("DO RELEASE_LOCK({bell})")).await;
    }
    for row in answers?.iter().flat_map(|answer| &answer.rows) {
        // After a switchover, the rings go to another server.
        check_writable(column(row, 2)?, "MySQL")?;
        if column::<Option<&str>>(row, 0)? == Some("1") {
            return Err(Error::unavailable("the connection that held the anchor has ended"));
        }
    }
    Ok(())
}

/// The bells of other clients.
#[derive(Debug, Default)]
pub(crate) struct Bells {
    /// The clients to ring again, with when each last missed a new ring.
    unanswered: Mutex<BTreeMap<u64, Instant>>,
    missed: Notify,
}

impl Bells {
    /// It cannot fail: a waiter that is not woken asks at its next renewal.
    pub(crate) async fn ring(&self, server: &Server, clients: BTreeSet<u64>) {
        for client in clients {
            if !ring(server, client).await {
                locked(&self.unanswered).insert(client, Instant::now());
                self.missed.notify_one();
            }
        }
    }

    /// Waits, and rings again those that did not answer. Returns whether there were any.
    pub(crate) async fn retry(&self, server: &Server) -> bool {
        let Some(&latest) = locked(&self.unanswered).values().max() else { return false };
        // Each pause is as long as all before it, unless a new miss cuts it short.
        let _ = timeout(latest.elapsed(), self.missed.notified()).await;
        let clients = locked(&self.unanswered).clone();
        for (client, since) in clients {
            let answered = timeout(server.timeout, ring(server, client)).await == Ok(true);
            let mut unanswered = locked(&self.unanswered);
            if (answered || since.elapsed() > PERSISTENCE)
                && unanswered.get(&client) == Some(&since)
            {
                unanswered.remove(&client);
            }
        }
        true
    }
}

/// The task that rings again.
pub(crate) async fn keep_ringing(store: Arc<Store>) {
    loop {
        store.bells.missed.notified().await;
        while store.bells.retry(&store.server).await {}
    }
}

/// Rings once, and returns whether there is no use in trying again.
async fn ring(server: &Server, client: u64) -> bool {
    static WARNING: Once = Once::new();
    let statement = format!("KILL QUERY IS_USED_LOCK({})", bell(client));
    match server.query_expecting(&statement, &[NO_SUCH_THREAD, NOT_OWNER_OF_THREAD]).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) if error::cause(&error) == Some(NOT_OWNER_OF_THREAD) => {
            WARNING.call_once(|| {
                tracing::warn!(
                    "a waiter under another MySQL user cannot be woken, and will be late"
                );
            });
            true
        }
        _ => false,
    }
}
