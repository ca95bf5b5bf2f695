//! The other libraries, each used as its documentation says, and the servers' floors.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use distributed_lock_core::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_mysql::MySqlLockProvider;
use distributed_lock_redis::RedisLockProvider;
use sqlx::{Connection, MySqlConnection, query};
use zookeeper_client::{Acls, CreateMode, LockOptions, LockPrefix};

use crate::address::Address;
use crate::contestant::Locker;
use crate::workload::Section;

const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    /// With the longest pause between tries, in milliseconds. Its default is 200.
    Rslock(u64),
    /// Polled, because on Redis its `acquire` fails at once if the lock is busy.
    DistributedLock,
    /// With the pause between tries, in milliseconds.
    InsertDelete(u64),
    GetLock,
    Etcd,
    ZooKeeper,
    /// No lock: one round trip to Redis, or one durable write to the others.
    Floor,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rslock(_) => "rslock",
            Self::DistributedLock => "distributed-lock",
            Self::InsertDelete(_) => "INSERT and DELETE",
            Self::GetLock => "GET_LOCK",
            Self::Etcd => "etcd-client",
            Self::ZooKeeper => "zookeeper-client",
            Self::Floor => "floor",
        }
    }

    /// Its setting, if it has one. That matters only to a task that finds a lock busy.
    pub fn retry_millis(self) -> Option<u64> {
        match self {
            Self::Rslock(millis) | Self::InsertDelete(millis) => Some(millis),
            Self::DistributedLock => Some(1),
            _ => None,
        }
    }

    pub async fn client(self, url: &str, tasks: usize) -> Result<Vec<Box<dyn Locker>>> {
        let address = Address::new(url)?;
        let each = |make: &dyn Fn() -> Box<dyn Locker>| (0..tasks).map(|_| make()).collect();
        let mut lockers: Vec<Box<dyn Locker>> = Vec::new();
        match (self, address.url.scheme()) {
            (Self::Rslock(pause), _) => {
                let mut manager = rslock::LockManager::new(address.urls("redis")?);
                manager.set_retry(u32::MAX, Duration::from_millis(pause));
                lockers = each(&|| Box::new(manager.clone()));
            }
            (Self::DistributedLock, _) => {
                let url = &address.urls("redis")?[0];
                let provider = Arc::new(RedisLockProvider::new(url).await?);
                lockers = each(&|| Box::new(Provided(provider.clone(), self)));
            }
            (Self::GetLock, _) => {
                let pool = sqlx08::mysql::MySqlPoolOptions::new().max_connections(tasks as u32);
                let pool = pool.connect(&address.urls("mysql")?[0]).await?;
                let provider = MySqlLockProvider::builder().pool(pool).build().await?;
                let provider = Arc::new(provider);
                lockers = each(&|| Box::new(Provided(provider.clone(), self)));
            }
            (Self::InsertDelete(_), _) | (Self::Floor, "mysql") => {
                // A connection of its own spares each task the pool's pings.
                for _ in 0..tasks {
                    let mut db = MySqlConnection::connect(&address.urls("mysql")?[0]).await?;
                    query(include_str!("peer_table.sql")).execute(&mut db).await?;
                    let holder = uuid::Uuid::new_v4().to_string();
                    lockers.push(Box::new(Table { db, holder, pause: self.retry_millis() }));
                }
            }
            (Self::Etcd, _) | (Self::Floor, "etcd") => {
                let login = address.url.username().zip(address.url.password());
                let options = login
                    .map(|(name, word)| etcd_client::ConnectOptions::new().with_user(name, word));
                let mut client = etcd_client::Client::connect(address.hosts()?, options).await?;
                for _ in 0..tasks {
                    // Long enough for any run, so the peer pays nothing for renewal.
                    let lease = client.lease_grant(3600, None).await?.id();
                    lockers.push(Box::new(Etcd { client: client.clone(), lease, peer: self }));
                }
            }
            (Self::ZooKeeper, _) | (Self::Floor, "zk") => {
                let client = zookeeper_client::Client::connect(&address.hosts()?.join(",")).await?;
                client
                    .mkdir("/dlock-bench", &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                    .await?;
                lockers = each(&|| Box::new(ZooKeeper(client.clone(), self)));
            }
            (Self::Floor, _) => {
                let client = redis::Client::open(address.urls("redis")?.remove(0))?;
                lockers.push(Box::new(client.get_multiplexed_async_connection().await?));
            }
        }
        Ok(lockers)
    }
}

#[async_trait]
impl Locker for rslock::LockManager {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        let lock = self.lock(name, LEASE).await?;
        section.run().await?;
        self.unlock(&lock).await;
        Ok(())
    }
}

struct Provided<P>(Arc<P>, Peer);

#[async_trait]
impl<P: LockProvider> Locker for Provided<P> {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        let lock = self.0.create_lock(name);
        let handle = loop {
            let Some(pause) = self.1.retry_millis() else {
                break lock.acquire(Some(LEASE * 6)).await?;
            };
            match lock.try_acquire().await? {
                Some(handle) => break handle,
                None => tokio::time::sleep(Duration::from_millis(pause)).await,
            }
        };
        section.run().await?;
        Ok(handle.release().await?)
    }
}

struct Table {
    db: MySqlConnection,
    holder: String,
    /// `None` for the floor.
    pause: Option<u64>,
}

impl Table {
    /// Returns false if another client won the name, or the statement lost a deadlock.
    async fn execute(&mut self, sql: &'static str, name: &str) -> Result<bool> {
        match query(sql).bind(name).bind(&self.holder).execute(&mut self.db).await {
            Ok(_) => Ok(true),
            Err(sqlx::Error::Database(error))
                if error.is_unique_violation() || error.code().as_deref() == Some("40001") =>
            {
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl Locker for Table {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        const INSERT: &str = "INSERT INTO dlock_bench (unique_mutex, holder_id) VALUES (?, ?)";
        const DELETE: &str = "DELETE FROM dlock_bench WHERE unique_mutex = ? AND holder_id = ?";
        const REPLACE: &str = "REPLACE INTO dlock_bench (unique_mutex, holder_id) VALUES (?, ?)";
        let Some(pause) = self.pause else { return self.execute(REPLACE, "floor").await.map(drop) };
        while !self.execute(INSERT, name).await? {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        section.run().await?;
        while !self.execute(DELETE, name).await? {}
        Ok(())
    }
}

struct Etcd {
    client: etcd_client::Client,
    lease: i64,
    peer: Peer,
}

#[async_trait]
impl Locker for Etcd {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        if self.peer == Peer::Floor {
            let options = etcd_client::PutOptions::new().with_lease(self.lease);
            return Ok(self.client.put(name, "", Some(options)).await.map(drop)?);
        }
        let options = etcd_client::LockOptions::new().with_lease(self.lease);
        let lock = self.client.lock(name, Some(options)).await?;
        section.run().await?;
        Ok(self.client.unlock(lock.key()).await.map(drop)?)
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(self.client.lease_revoke(self.lease).await.map(drop)?)
    }
}

struct ZooKeeper(zookeeper_client::Client, Peer);

#[async_trait]
impl Locker for ZooKeeper {
    async fn cycle(&mut self, name: &str, section: &Section) -> Result<()> {
        if self.1 == Peer::Floor {
            return Ok(self.0.set_data("/dlock-bench", b"", None).await.map(drop)?);
        }
        let path = format!("/dlock-bench/{name}");
        let parents = CreateMode::Container.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents)?;
        // It releases on drop, and offers no way to await that.
        let _lock = self.0.lock(LockPrefix::new_curator(&path, "lock-")?, b"", options).await?;
        section.run().await
    }
}

#[async_trait]
impl Locker for redis::aio::MultiplexedConnection {
    async fn cycle(&mut self, _: &str, _: &Section) -> Result<()> {
        Ok(redis::cmd("PING").exec_async(self).await?)
    }
}
