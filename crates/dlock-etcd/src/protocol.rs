//! The [`Backend`]: a claim is a key on the client's lease, and the oldest keys hold the lock.

use std::fmt;
use std::sync::{Arc, Mutex};

use dlock_core::backend::{Backend, Moment, Notifier, Page, Reply, Request, Settings, async_trait};
use dlock_core::{Entry, Feature, Profile, Result};

use crate::connection::{Cluster, Connection};
use crate::{Options, call::Call, claims::Claims, format::Keys, inspect, lease::Leases};
use crate::{transaction::MAX_BATCH, wake::Waiters, watch::Watcher};

/// A connected client's backend. Programs use it through [`Locks`](dlock_core::Locks).
pub struct EtcdBackend {
    pub(crate) profile: Profile,
    pub(crate) keys: Keys,
    cluster: Cluster,
    pub(crate) leases: Leases,
    pub(crate) claims: Mutex<Claims>,
    pub(crate) waiters: Arc<Mutex<Waiters>>,
    watcher: Watcher,
}

impl fmt::Debug for EtcdBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdBackend").field("profile", &self.profile).finish_non_exhaustive()
    }
}

impl EtcdBackend {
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
}

#[async_trait]
impl Backend for EtcdBackend {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let began = Moment::now();
        let work = async |connection: Arc<Connection>| {
            let replies =
                Call { etcd: self, connection: &connection, began }.execute(batch).await?;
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
