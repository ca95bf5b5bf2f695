//! A connection to one member at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dlock_core::backend::Link;
use dlock_core::{Error, ErrorKind, Result};
use etcd_client::{Client, KvClient, Txn, TxnResponse};
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{Options, error::convert};

/// How long a member has to answer before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(50);

pub(crate) struct Connection {
    pub client: Client,
    /// Rises with each connection that the client opens.
    pub number: usize,
    /// Taken to refresh the lease. It is kept here so that a dead connection holds up no other.
    pub refreshing: tokio::sync::Mutex<()>,
}

impl Connection {
    pub(crate) fn kv(&self) -> KvClient {
        // A long queue can be over the driver's 4 MB.
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }

    pub(crate) async fn commit(&self, txn: Txn) -> Result<TxnResponse> {
        self.kv().txn(txn).await.map_err(convert)
    }
}

/// The driver's own balancer keeps a dead member in rotation, so it only ever gets one endpoint.
pub(crate) struct Cluster {
    options: Options,
    /// A key that the client may read.
    probe: String,
    link: Link<Arc<Connection>>,
    /// The number of the next connection, which is also its place in the circle of members.
    next: AtomicUsize,
}

impl Cluster {
    pub(crate) fn new(options: Options, probe: String) -> Self {
        Self { options, probe, link: Link::default(), next: AtomicUsize::new(0) }
    }

    /// If `work` is dropped or finds the member unavailable, the next call goes to another.
    pub(crate) async fn run<T, W>(&self, work: impl FnOnce(Arc<Connection>) -> W) -> Result<T>
    where
        W: Future<Output = Result<T>>,
    {
        self.link.run(async { Box::pin(self.open()).await }, work).await
    }

    pub(crate) fn disconnect(&self) -> Option<Arc<Connection>> {
        self.link.take()
    }

    async fn open(&self) -> Result<Arc<Connection>> {
        let first = self.next.load(Relaxed);
        let attempt = |place: usize| async move {
            if place > 0 {
                tokio::time::sleep(HEAD_START * place as u32).await;
            }
            self.dial(first + place).await.map_err(convert)
        };
        let mut attempts: FuturesUnordered<_> =
            (0..self.options.endpoints.len()).map(attempt).collect();
        let mut failure = Error::invalid("the options name no etcd endpoint");
        while let Some(result) = attempts.next().await {
            match result {
                Ok(connection) => {
                    self.next.store(connection.number + 1, Relaxed);
                    return Ok(Arc::new(connection));
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn dial(&self, number: usize) -> Result<Connection, etcd_client::Error> {
        let Options { endpoints, driver } = &self.options;
        let endpoint = &endpoints[number % endpoints.len()];
        let mut client = Client::connect([endpoint], Some(driver.clone())).await?;
        // Only a member that is in touch with a quorum can answer this.
        client.get(self.probe.as_str(), None).await?;
        Ok(Connection { client, number, refreshing: tokio::sync::Mutex::default() })
    }
}
