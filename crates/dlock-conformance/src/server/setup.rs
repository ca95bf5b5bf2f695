//! The catalogue of set-ups.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::recipe::{Recipe, etcd::Etcd, mysql::MySql, redis::Redis, zk::Zk};
use super::{Custom, Servers};

/// A description of the servers that a test needs. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Setup {
    name: String,
    backend: String,
    pub(super) recipe: Arc<dyn Recipe>,
    pub(super) args: Vec<String>,
}

impl Setup {
    /// Every built-in set-up. Members are numbered from 0, in the order given here.
    ///
    /// | Name | Members |
    /// |---|---|
    /// | `redis`, `mysql` (MariaDB), `etcd`, `zk` | one server, from Debian |
    /// | `redis8`, `valkey`, `mysql8`, `mysql9` | one server, from conda-forge |
    /// | `redis-secure`, `mysql-secure`, `etcd-secure`, `zk-secure` | one server that demands TLS, a client certificate and a password |
    /// | `redlock`, `redlock5` | 3 or 5 independent servers |
    /// | `redis-replica` | a primary and its replica; the URL names only member 0 |
    /// | `redis-sentinel` | a primary, 2 replicas and 3 Sentinels, for the service `dlock` |
    /// | `redis-cluster` | 3 primaries, then the replica of each |
    /// | `mysql-semisync` | a primary and 2 read-only replicas, so that a promoted one still has a replica |
    /// | `etcd-cluster`, `zk-cluster` | 3 servers |
    pub fn all() -> Vec<Setup> {
        fn built_in(name: &str, backend: &str, recipe: impl Recipe + 'static) -> Setup {
            Setup {
                name: name.into(),
                backend: backend.into(),
                recipe: Arc::new(recipe),
                args: vec![],
            }
        }
        vec![
            built_in("redis", "redis", Redis::Single),
            built_in("redlock", "redis", Redis::Redlock(3)),
            built_in("redlock5", "redis", Redis::Redlock(5)),
            built_in("redis-replica", "redis", Redis::Replica),
            built_in("redis-sentinel", "redis", Redis::Sentinel),
            built_in("redis-cluster", "redis", Redis::Cluster),
            built_in("redis-secure", "redis", Redis::Secure),
            built_in("redis8", "redis", Redis::Redis8),
            built_in("valkey", "redis", Redis::Valkey),
            built_in("mysql", "mysql", MySql::MariaDb),
            built_in("mysql-semisync", "mysql", MySql::SemiSync),
            built_in("mysql-secure", "mysql", MySql::Secure),
            built_in("mysql8", "mysql", MySql::Oracle("mysql8")),
            built_in("mysql9", "mysql", MySql::Oracle("mysql9")),
            built_in("etcd", "etcd", Etcd::Single),
            built_in("etcd-cluster", "etcd", Etcd::Cluster),
            built_in("etcd-secure", "etcd", Etcd::Secure),
            built_in("zk", "zk", Zk::Single),
            built_in("zk-cluster", "zk", Zk::Cluster),
            built_in("zk-secure", "zk", Zk::Secure),
        ]
    }

    /// The built-in set-up of that name. See [`Setup::all`].
    pub fn named(name: &str) -> Result<Setup> {
        let all = Self::all();
        all.iter().find(|setup| setup.name == name).cloned().with_context(|| {
            let names: Vec<_> = all.iter().map(Setup::name).collect();
            format!("no set-up is named {name:?}; there are: {}", names.join(", "))
        })
    }

    /// A server of your own. `name` is also its [`backend`](Setup::backend).
    pub fn custom(name: &str, server: Custom) -> Setup {
        Setup { name: name.into(), backend: name.into(), recipe: Arc::new(server), args: vec![] }
    }

    /// Appends to the command line of every member, such as `["--maxmemory", "8mb"]`.
    ///
    /// Sentinels do not get them. ZooKeeper takes them as options of the JVM.
    #[must_use]
    pub fn with_args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Setup {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// The name that selects this set-up and leads the names of its tests.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The backend that speaks to it: `redis`, `mysql`, `etcd` or `zk` for the built-in ones.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// How many servers it starts.
    pub fn members(&self) -> usize {
        self.recipe.members()
    }

    /// Whether its members replicate to each other, and so have a leader. RedLock's do not.
    pub fn replicated(&self) -> bool {
        self.recipe.replicated()
    }

    /// Whether it demands TLS, a client certificate and a password.
    pub fn secured(&self) -> bool {
        self.recipe.secured()
    }

    /// Whether the store can lose writes in a restart, so that its URL takes `restart_grace`.
    pub fn forgets(&self) -> bool {
        self.recipe.forgets()
    }

    /// Starts the servers and waits until they are ready for clients.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: servers that had started end, at the latest with this process.
    pub async fn start(&self) -> Result<Servers> {
        Servers::start(self.clone()).await.with_context(|| format!("cannot start {}", self.name))
    }
}
