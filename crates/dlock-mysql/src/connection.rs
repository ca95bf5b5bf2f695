//! Finding the primary, and running SQL on it.
//!
//! A transaction is always one text query, from `BEGIN` to `COMMIT`, so the server finishes it
//! whatever becomes of the client, and no state spans two queries.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::backend::{Host, Link, locked, within};
use dlock_core::{Error, ErrorKind, Profile, Result};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Decode, Either, Executor, MySql, Row};
use tokio::time::{Instant, timeout};

use crate::error;

/// The result of one statement.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub matched: u64,
    /// The first value that it drew from a counter, or 0.
    pub drawn: u64,
    pub rows: Vec<MySqlRow>,
}

/// Reads a column. Every value comes as text, whose type differs from server to server.
pub(crate) fn column<'r, T: Decode<'r, MySql>>(row: &'r MySqlRow, index: usize) -> Result<T> {
    let unreadable = |error| Error::unavailable("MySQL sent an odd row").with_source(error);
    row.try_get_unchecked(index).map_err(unreadable)
}

/// Refuses a server by its `@@read_only`, which does not stop the writes of an administrator.
pub(crate) fn check_writable(read_only: &str, server: &str) -> Result<()> {
    match read_only {
        "0" | "OFF" => Ok(()),
        _ => Err(Error::unavailable(format!("{server} is read-only"))),
    }
}

pub(crate) fn address(options: &MySqlConnectOptions) -> String {
    match options.get_socket() {
        Some(socket) => socket.display().to_string(),
        None => Host { name: options.get_host().into(), port: options.get_port() }.to_string(),
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    inner: MySqlConnection,
    address: String,
    last_used: Instant,
}

impl Connection {
    /// Runs the statements, and answers each. The first error stops the rest.
    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<Answer>> {
        loop {
            match self.send(sql).await {
                // The server has rolled the whole transaction back.
                Err(error) if error::number(&error) == Some(error::DEADLOCK) => {}
                result => return result.map_err(|error| error::classify(&self.address, error)),
            }
        }
    }

    async fn send(&mut self, sql: &str) -> sqlx::Result<Vec<Answer>> {
        self.last_used = Instant::now();
        let (mut answers, mut rows) = (Vec::new(), Vec::new());
        let mut steps = self.inner.fetch_many(AssertSqlSafe(sql));
        while let Some(step) = steps.try_next().await? {
            match step {
                Either::Right(row) => rows.push(row),
                Either::Left(done) => {
                    let rows = std::mem::take(&mut rows);
                    let (matched, drawn) = (done.rows_affected(), done.last_insert_id());
                    answers.push(Answer { matched, drawn, rows });
                }
            }
        }
        Ok(answers)
    }

    pub(crate) fn idle_for(&self) -> Duration {
        self.last_used.elapsed()
    }

    /// Says goodbye, which keeps a warning out of the server's log.
    pub(crate) async fn close(self) {
        let _ = self.inner.close().await;
    }
}

/// The connections to one host. All go when one fails, since they share its fate.
struct Pool {
    host: usize,
    /// The most recently used is last.
    idle: Mutex<Vec<Connection>>,
}

/// Whichever host takes writes.
pub(crate) struct Server {
    hosts: Vec<MySqlConnectOptions>,
    pool: Link<Arc<Pool>>,
    /// The host that was chosen last.
    chosen: AtomicUsize,
    /// How long a query may take.
    pub timeout: Duration,
    /// How long the server bears a silent client: the lease, in whole seconds up to a minute.
    pub patience: Duration,
}

impl Server {
    pub(crate) fn new(hosts: Vec<MySqlConnectOptions>, ttl: Duration) -> Self {
        // sqlx's own settings would cost a round trip, and its log would hold every name.
        let plain = |options: MySqlConnectOptions| {
            let options = options.pipes_as_concat(false).no_engine_substitution(false);
            options.timezone(None).set_names(false).disable_statement_logging()
        };
        Self {
            hosts: hosts.into_iter().map(plain).collect(),
            pool: Link::default(),
            chosen: AtomicUsize::new(usize::MAX),
            timeout: Profile::timeout(ttl),
            patience: Duration::from_secs((ttl.as_secs_f64().ceil() as u64).min(60)),
        }
    }

    /// As [`Connection::query`]. A connection that fails is dropped, which ends its transaction.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Answer>> {
        self.query_expecting(sql, &[]).await?
    }

    /// As [`query`](Self::query), but an error with one of these numbers is the inner one, and
    /// costs no connection. Not for transactions.
    pub(crate) async fn query_expecting(
        &self,
        sql: &str,
        harmless: &[u16],
    ) -> Result<Result<Vec<Answer>>> {
        let work = |pool: Arc<Pool>| async move {
            let idle = locked(&pool.idle).pop();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.open(pool.host).await?,
            };
            match connection.query(sql).await {
                Err(error) if !error::cause(&error).is_some_and(|n| harmless.contains(&n)) => {
                    Err(error)
                }
                result => {
                    locked(&pool.idle).push(connection);
                    Ok(result)
                }
            }
        };
        self.pool.run(self.find_primary(), work).await
    }

    /// A connection to the primary that is never shared.
    pub(crate) async fn dedicated(&self) -> Result<Connection> {
        // A server that has no room for one more is no reason to drop those that renew.
        let host = self.pool.run(self.find_primary(), async |pool| Ok(pool.host)).await?;
        self.open(host).await
    }

    /// Makes the next query look for the primary again.
    pub(crate) fn forget(&self) {
        self.pool.take();
    }

    /// Bounds the work of a background task, as core bounds its own calls.
    pub(crate) async fn within<T>(
        &self,
        extra: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        within(self.timeout + extra, work).await
    }

    /// Closes the connections that have been idle for `age`.
    pub(crate) async fn trim(&self, age: Duration) {
        let work = |pool: Arc<Pool>| async move {
            let old = |connection: &mut Connection| connection.idle_for() >= age;
            let old: Vec<_> = locked(&pool.idle).extract_if(.., old).collect();
            join_all(old.into_iter().map(Connection::close)).await;
            Ok(())
        };
        let _ = self.pool.run(async { Err(Error::unavailable("not connected")) }, work).await;
    }

    /// Asks every host at once, so that a dead one costs no time.
    async fn find_primary(&self) -> Result<Arc<Pool>> {
        let ask = |host| async move { (host, self.open(host).await) };
        let mut answers: FuturesUnordered<_> = (0..self.hosts.len()).map(ask).collect();
        let mut errors = Vec::new();
        while let Some((host, answer)) = answers.next().await {
            let mut found = match answer {
                Ok(connection) => (host, connection),
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            // The host that just failed us may be a deposed primary that nobody could tell. It
            // looks writable, but its commits wait for ever for a replica.
            if host == self.chosen.load(Relaxed) {
                let mut others = answers
                    .filter_map(|(host, answer)| std::future::ready(Some(host).zip(answer.ok())));
                if let Ok(Some(other)) = timeout(self.timeout / 4, others.next()).await {
                    found = other;
                }
            }
            self.chosen.store(found.0, Relaxed);
            return Ok(Arc::new(Pool { host: found.0, idle: Mutex::new(vec![found.1]) }));
        }
        if errors.len() == 1 || errors.iter().all(|error| error.kind() != ErrorKind::Unavailable) {
            return Err(errors.swap_remove(0));
        }
        let causes: Vec<_> = errors.iter().map(Error::to_string).collect();
        Err(Error::unavailable(format!("no host takes writes: {}", causes.join("; "))))
    }

    async fn open(&self, host: usize) -> Result<Connection> {
        let (options, seconds) = (&self.hosts[host], self.patience.as_secs());
        let address = address(options);
        let inner =
            options.connect().await.map_err(|error| error::classify_handshake(&address, error))?;
        let mut connection = Connection { inner, address, last_used: Instant::now() };
        // READ COMMITTED: each statement sees every commit before it, and locks no gaps.
        // sql_safe_updates: a write never scans a small table, which would lock other names.
        // The timeouts end a transaction that an error left open, if the client is gone too.
        let session = format!(
            "SELECT @@read_only;
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
             SET autocommit = 1, completion_type = 0, foreign_key_checks = 1, unique_checks = 1,
                 sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 1,
                 sql_select_limit = {}, innodb_lock_wait_timeout = 1, lock_wait_timeout = {seconds},
                 wait_timeout = {seconds}, net_write_timeout = {seconds}",
            u64::MAX
        );
        let server = format!("MySQL at {}", connection.address);
        for row in connection.query(&session).await?.iter().flat_map(|answer| &answer.rows) {
            if let Err(error) = check_writable(column(row, 0)?, &server) {
                connection.close().await;
                return Err(error);
            }
        }
        Ok(connection)
    }
}
