//! The backend: it hands each batch to its topology.

use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, sync::Arc};

use dlock_core::backend::{Backend, Notifier, Page, Reply, Request, Settings, async_trait};
use dlock_core::{Entry, Feature, Profile, Result};
use futures_util::future::select_ok;

use crate::cluster::Cluster;
use crate::connection::Context;
use crate::format::{Action, Answer, Outcome, Step};
use crate::node::Node;
use crate::options::Topology;
use crate::redlock::RedLock;
use crate::sentinel::Sentinel;
use crate::{Options, error, inspect};

/// One client's connections to Redis. Programs use it through [`Locks`](dlock_core::Locks).
pub struct RedisBackend {
    context: Arc<Context>,
    servers: Servers,
    description: String,
}

pub(crate) enum Servers {
    /// Each lock lives on one server.
    Routed(Route),
    RedLock(RedLock),
}

pub(crate) enum Route {
    Direct(Arc<Node>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Route {
    pub(crate) async fn run(&self, steps: &[Step]) -> Result<Outcome> {
        match self {
            Self::Direct(node) => node.run(steps, 0).await,
            Self::Sentinel(sentinel) => Box::pin(sentinel.run(steps)).await,
            Self::Cluster(cluster) => Box::pin(cluster.run(steps)).await,
        }
    }

    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        match self {
            Self::Direct(node) => Ok(vec![node.clone()]),
            Self::Sentinel(sentinel) => Ok(vec![sentinel.primary().await?.0]),
            Self::Cluster(cluster) => cluster.primaries().await,
        }
    }

    /// One primary that answers is enough: the locks of a cluster's other shards do not need it.
    async fn greet(&self) -> Result<String> {
        let primaries = self.primaries().await?;
        Ok(select_ok(primaries.iter().map(|node| Box::pin(node.greet()))).await?.0)
    }
}

impl RedisBackend {
    pub(crate) async fn connect(
        options: Options,
        settings: &Settings,
        notifier: Notifier,
    ) -> Result<Self> {
        let context = Arc::new(Context::new(options, settings, notifier));
        let routed = Servers::Routed;
        let (servers, set_up) = match &context.options.topology {
            Topology::Direct => (
                routed(Route::Direct(Node::new(&context, context.options.info.clone()))),
                "".into(),
            ),
            Topology::Sentinel(hosts, service) => (
                routed(Route::Sentinel(Sentinel::new(&context, hosts, service))),
                " with Sentinel".into(),
            ),
            Topology::Cluster(seeds) => {
                (routed(Route::Cluster(Cluster::new(&context, seeds)?)), " Cluster".into())
            }
            Topology::RedLock(hosts) => (
                Servers::RedLock(RedLock::new(&context, hosts)),
                format!(", RedLock over {} servers", hosts.len()),
            ),
        };
        let product = match &servers {
            Servers::Routed(route) => route.greet().await?,
            Servers::RedLock(redlock) => {
                let products = redlock.gather(|node| async move { node.greet().await }).await?;
                products.into_iter().flatten().next().unwrap_or_default()
            }
        };
        context.connected.store(true, Relaxed);
        Ok(Self { context, servers, description: product + &set_up })
    }
}

#[async_trait]
impl Backend for RedisBackend {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(&self.description, self.context.ttl).with(Feature::ALL);
        // A batch holds the server up for about a millisecond at most.
        profile.batch = 256;
        profile.orders_entries = true;
        match self.servers {
            Servers::Routed(_) => profile,
            Servers::RedLock(_) => profile
                .without(Feature::Order, "its servers sort waiters by their clients' clocks")
                .without(Feature::Permits, "majorities of servers could admit too many holders"),
        }
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let route = match &self.servers {
            Servers::Routed(route) => route,
            Servers::RedLock(redlock) => return Ok(Box::pin(redlock.execute(batch)).await),
        };
        let steps: Vec<_> =
            batch.iter().map(|request| Step::of(&self.context.prefix, request)).collect();
        let Outcome { answers, proof } = route.run(&steps).await?;
        let reply = |answer| match (answer?, proof) {
            (Answer::Status(status), Some(proof)) => {
                Ok(Reply::until(status, proof + self.context.ttl))
            }
            (Answer::Status(status), None) => Ok(status.into()),
            _ => Err(error::malformed("the lock's server")),
        };
        Ok(answers.into_iter().map(reply).collect())
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        inspect::entries(&self.servers, &self.context, name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        inspect::list(&self.servers, &self.context, prefix, cursor).await
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        let action = if force { Action::ForceOut } else { Action::AskToStop };
        let step = Step::new(action, &self.context.prefix, name, entry.id.clone());
        inspect::apply(&self.servers, vec![step]).await.map(drop)
    }

    async fn close(&self) {
        self.context.close().await;
        match &self.servers {
            Servers::Routed(Route::Direct(node)) => node.retire(),
            Servers::Routed(Route::Sentinel(sentinel)) => sentinel.close().await,
            Servers::Routed(Route::Cluster(cluster)) => cluster.close().await,
            Servers::RedLock(redlock) => redlock.nodes.iter().for_each(|node| node.retire()),
        }
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBackend").field("server", &self.description).finish_non_exhaustive()
    }
}
