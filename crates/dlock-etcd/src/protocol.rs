//! The [`Backend`]: a claim is a key on the client's lease, and the oldest keys hold the lock.

use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use dlock_core::backend::{Backend, Notifier, Op, Page, Reply, Request, Settings, async_trait};
use dlock_core::{Entry, Error, ErrorKind, Feature, Profile, Result};
use etcd_client::ResponseHeader;

use crate::claims::Claims;
use crate::connection::{Cluster, Connection};
use crate::transaction::{MAX_BATCH, Transaction};
use crate::{Options, error::is_refusal, format::Keys, inspect, lease::Leases, locked};
use crate::{wake::Waiters, watch::Watcher};

/// A connected client's backend. Programs use it through [`Locks`](dlock_core::Locks).
pub struct Etcd {
    profile: Profile,
    keys: Keys,
    cluster: Cluster,
    leases: Leases,
    claims: Mutex<Claims>,
    waiters: Arc<Mutex<Waiters>>,
    watcher: Watcher,
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Etcd").field("profile", &self.profile).finish_non_exhaustive()
    }
}

impl Etcd {
    pub(crate) async fn connect(
        options: Options,
        settings: &Settings,
        notifier: Notifier,
    ) -> Result<Self> {
        let keys = Keys::new(settings.prefix.as_deref());
        let cluster = Cluster::new(options, keys.queue(""));
        let leases = Leases::new(notifier.client(), settings.ttl);
        let greet = async |connection: Arc<Connection>| {
            let mut maintenance = connection.client.maintenance_client();
            let (lease, status) = tokio::join!(leases.fresh(&connection), maintenance.status());
            // The version is only for people, and some servers tell it only to root.
            let server = status.map_or("etcd".into(), |it| format!("etcd {}", it.version()));
            Ok(Profile::new(server, lease?.ttl).with(Feature::ALL))
        };
        let mut profile = cluster.run(greet).await?;
        (profile.batch, profile.shared_lease) = (MAX_BATCH, true);
        let waiters = Arc::new(Mutex::new(Waiters::new(keys.clone(), notifier)));
        let watcher = Watcher::new(waiters.clone());
        Ok(Self { profile, keys, cluster, leases, claims: Mutex::default(), waiters, watcher })
    }

    /// Sends a batch as one transaction. If the server refuses that, each request goes alone.
    async fn send(&self, connection: &Connection, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let refusal = match self.commit(connection, batch).await {
            Err(error) if is_refusal(&error) => error,
            result => return result,
        };
        if batch.len() == 1 {
            return Ok(vec![Err(refusal)]);
        }
        let mut replies = Vec::new();
        for request in batch {
            match self.commit(connection, slice::from_ref(request)).await {
                Ok(reply) => replies.extend(reply),
                Err(error) if is_refusal(&error) => replies.push(Err(error)),
                Err(error) => return Err(error),
            }
        }
        Ok(replies)
    }

    async fn commit(
        &self,
        connection: &Connection,
        batch: &[Request],
    ) -> Result<Vec<Result<Reply>>> {
        let renews = batch.iter().any(|request| matches!(request.op, Op::Enter | Op::Renew));
        // Each turn but the last finds a key that an earlier try had created.
        for _ in 0..=batch.len() {
            let lease = if renews { Some(self.leases.fresh(connection).await?) } else { None };
            let (transaction, txn) = {
                let (mut claims, waiters) = (locked(&self.claims), locked(&self.waiters));
                Transaction::new(batch, lease, &self.keys, &mut claims, &waiters)
            };
            let doubt = transaction.writes.then(|| self.leases.doubt(lease));
            let result = connection.commit(txn).await;
            if let Some(doubt) = doubt
                && result.as_ref().err().is_none_or(is_refusal)
            {
                doubt.answered();
            }

            let response = result?;
            let term = response.header().map_or(0, ResponseHeader::raft_term);
            if let Some(lease) = lease.filter(|lease| lease.term != term) {
                self.leases.retire(lease.id);
            }
            let mut claims = locked(&self.claims);
            if response.succeeded() {
                return Ok(transaction.answer(&response, &mut claims, &mut locked(&self.waiters)));
            }
            transaction.adopt(&response, &mut claims);
        }
        Err(Error::unavailable("etcd kept finding a new claim's key taken"))
    }

    /// Removes what is left of a claim whose first `Enter` failed for good: no `Withdraw` follows.
    async fn abandon(&self, connection: &Connection, request: &Request) -> Result<()> {
        let claim = &request.claim;
        let stored = locked(&self.claims).get(claim).copied();
        if let Some(stored) = stored.filter(|stored| stored.revision.is_some()) {
            let doubt = self.leases.doubt(None);
            let key = self.keys.claim(&claim.name, stored.slot);
            // Whatever the cause, only this kind of error brings a `Withdraw`.
            let failed = |error| Error::unavailable("etcd kept a refused claim").with_source(error);
            connection.kv().delete(key, None).await.map_err(failed)?;
            doubt.answered();
        }
        locked(&self.claims).remove(claim);
        Ok(())
    }
}

#[async_trait]
impl Backend for Etcd {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let known: Vec<bool> = {
            let mut claims = locked(&self.claims);
            batch.iter().map(|request| claims.get(&request.claim).is_some()).collect()
        };
        let work = async |connection: Arc<Connection>| {
            let replies = self.send(&connection, batch).await?;
            for ((request, reply), known) in batch.iter().zip(&replies).zip(known) {
                if !known && reply.as_ref().is_err_and(|it| it.kind() != ErrorKind::Unavailable) {
                    self.abandon(&connection, request).await?;
                }
            }
            self.watcher.follow(&connection);
            Ok(replies)
        };
        self.cluster.run(work).await
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        self.cluster.run(async |it| inspect::entries(&it, &self.keys, name).await).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        self.cluster.run(async |it| inspect::list(&it, &self.keys, prefix, cursor).await).await
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        self.cluster
            .run(async |it| inspect::revoke(&it, &self.keys, name, entry, force).await)
            .await
    }

    async fn close(&self) {
        self.watcher.stop();
        if let (Some(connection), Some(lease)) = (self.cluster.disconnect(), self.leases.current())
        {
            // If this fails, the lease expires.
            let _ = connection.client.lease_client().revoke(lease.id).await;
        }
    }
}
