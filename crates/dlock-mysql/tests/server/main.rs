//! What only MySQL has, on real servers. `DLOCK_SETUPS` may name another single server.

mod cost;
mod faults;
mod format;
mod replication;
#[cfg(feature = "tls")]
mod security;
mod strangers;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dlock_conformance::proxy::Proxy;
use dlock_conformance::server::{Servers, Setup};
use dlock_mysql::{Error, ErrorKind, Guard, Locks};
use futures_util::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// A lease with no renewal round during a test, so that only a ring can wake a waiter.
const LONG: &str = "ttl=10m";

type Test = (&'static str, fn(&Db) -> LocalBoxFuture<'_, Result<()>>);
type Waiter = JoinHandle<dlock_mysql::Result<Guard>>;

macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(crate) const TESTS: &[crate::Test] = &[$((stringify!($test), |db| Box::pin($test(db)))),*];
    };
}
pub(crate) use tests;

/// Servers are slow to start, so tests take turns on them.
fn main() -> Result<ExitCode> {
    let single = dlock_conformance::setups("mysql").pop().context("no set-up of MySQL is named")?;
    let groups = [
        ("cost", single.clone(), cost::TESTS),
        ("format", single.clone(), format::TESTS),
        ("strangers", single.clone(), strangers::TESTS),
        ("faults", single, faults::TESTS),
        #[cfg(feature = "tls")]
        ("security", Setup::named("mysql-secure")?, security::TESTS),
        ("replication", Setup::named("mysql-semisync")?, replication::TESTS),
    ];
    let runtime = tokio::runtime::Runtime::new()?;
    let running = Arc::new(Mutex::new(HashMap::new()));
    let mut trials = Vec::new();
    for (group, setup, tests) in groups {
        for &(name, test) in tests {
            let (runtime, running, setup) =
                (runtime.handle().clone(), running.clone(), setup.clone());
            let run = move || {
                // A test that fails may leave its servers in any state, so they go with it.
                let started = running.lock().unwrap().remove(setup.name());
                let db = runtime.block_on(async {
                    let db = match started {
                        Some(db) => db,
                        None => Db(setup.start().await?),
                    };
                    db.admin("DROP TABLE IF EXISTS distributed_lock_claim, distributed_lock")
                        .await?;
                    test(&db).await.map(|()| db)
                });
                let db = db.map_err(|error| format!("{error:#}"))?;
                running.lock().unwrap().insert(setup.name().to_owned(), db);
                Ok(())
            };
            trials.push(Trial::test(format!("{group}::{name}"), run));
        }
    }
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// Running servers, with no table at the start of a test.
struct Db(Servers);

impl Db {
    async fn client(&self, query: &str) -> dlock_mysql::Result<Locks> {
        dlock_mysql::connect(&format!("{}?{query}", self.0.url())).await
    }

    async fn proxied(&self, query: &str) -> Result<(Locks, Proxy)> {
        let proxy = Proxy::start(&self.0.addresses())?;
        let url = format!("{}?{query}", self.0.url_via(proxy.addresses()));
        Ok((dlock_mysql::connect(&url).await?, proxy))
    }

    /// Runs SQL on the primary with every right.
    async fn admin(&self, sql: &str) -> Result<String> {
        Ok(self.0.admin(self.0.leader().await?, &["-e", sql]).await?.trim().to_owned())
    }

    async fn plain(&self) -> Result<Plain> {
        Ok(Plain(MySqlConnection::connect(&self.0.url()).await?))
    }
}

/// A client that knows nothing of dlock.
struct Plain(MySqlConnection);

impl Plain {
    /// Each row, with a space between its columns.
    async fn run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        let line = |row: sqlx::mysql::MySqlRow| {
            let columns = (0..row.len()).map(|index| row.try_get_unchecked::<&str, _>(index));
            Ok(columns.collect::<sqlx::Result<Vec<_>>>()?.join(" "))
        };
        self.0.fetch_all(AssertSqlSafe(sql)).await?.into_iter().map(line).collect()
    }

    async fn has_no_rows(&mut self) -> Result<bool> {
        let all = "SELECT 1 FROM distributed_lock UNION SELECT 1 FROM distributed_lock_claim";
        Ok(self.run(all).await?.is_empty())
    }

    /// Waits until this many clients listen for their bells. Those of earlier tests have closed.
    async fn await_listeners(&mut self, count: usize) -> Result<()> {
        let asleep = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'";
        until("the listeners", async || Ok(self.run(asleep).await?.len() == count)).await
    }
}

async fn soon<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(Duration::from_secs(5), future).await.with_context(|| format!("waiting for {what}"))
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !condition().await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    timeout(Duration::from_secs(20), poll).await.with_context(|| format!("waiting for {what}"))?
}

fn start_lock(locks: &Locks, name: &str) -> Waiter {
    let mutex = locks.mutex(name);
    tokio::spawn(async move { mutex.lock().await })
}

/// Starts a `lock()`, and returns once its claim is in the queue.
async fn enqueue(locks: &Locks, name: &str) -> Result<Waiter> {
    let before = locks.status(name).await?.len();
    let waiter = start_lock(locks, name);
    until("the claim", async || Ok(locks.status(name).await?.len() > before)).await?;
    Ok(waiter)
}

async fn granted(waiter: Waiter) -> Result<Guard> {
    Ok(soon("the grant", waiter).await???)
}

/// The error, which must be of this kind and name this cause.
fn refused<T>(result: dlock_mysql::Result<T>, kind: ErrorKind, cause: &str) -> Result<Error> {
    let Err(error) = result else { bail!("no error about {cause:?}") };
    ensure!(error.kind() == kind && error.to_string().contains(cause), "{error:?}, not {cause:?}");
    Ok(error)
}
