//! What all of a client's connections share, and how one is dialled.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dlock_core::backend::{Host, Notifier, Settings, locked};
use dlock_core::{Profile, Result};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, ProtocolVersion};
use tokio::task::JoinSet;

use crate::{Options, error};

pub(crate) struct Context {
    pub options: Options,
    pub notifier: Notifier,
    pub prefix: String,
    pub ttl: Duration,
    /// The address of each server met, by its run id. Only RedLock fills it.
    pub runs: Mutex<HashMap<String, String>>,
    /// Whether `connect` has returned.
    pub connected: AtomicBool,
    stragglers: Mutex<JoinSet<()>>,
}

impl Context {
    pub(crate) fn new(options: Options, settings: &Settings, notifier: Notifier) -> Self {
        let prefix = settings.prefix.as_deref().unwrap_or("dlock:").into();
        let (runs, connected, stragglers) = Default::default();
        Self { options, notifier, prefix, ttl: settings.ttl, runs, connected, stragglers }
    }

    /// How long to wait for one server of several: less than a call may take, so that the answers
    /// of the others still count.
    pub(crate) fn patience(&self) -> Duration {
        Profile::timeout(self.ttl) * 3 / 4
    }

    /// How long opening a connection may take: longer than one call, but leaving a holder time for
    /// a second attempt.
    pub(crate) fn time_to_open(&self) -> Duration {
        if self.connected.load(Relaxed) { self.patience() * 2 } else { Settings::CONNECT_TIMEOUT }
    }

    /// For how long a proof that a server is the primary is reused. Leases are shorter by its age.
    pub(crate) fn freshness(&self) -> Duration {
        (self.ttl / 10).min(Duration::from_secs(1))
    }

    /// The client's settings, for another host.
    pub(crate) fn info_for(&self, host: &Host) -> ConnectionInfo {
        let Host { name, port } = self.options.nat.get(host).unwrap_or(host).clone();
        let address = match self.options.info.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host: name, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(name, port),
        };
        self.options.info.clone().set_addr(address)
    }

    /// Lets the calls that a majority did not wait for run on, so that slower servers keep up.
    pub(crate) fn finish_later(&self, calls: impl Future<Output = ()> + Send + 'static) {
        let calls = tokio::time::timeout(Profile::timeout(self.ttl), calls);
        let mut stragglers = locked(&self.stragglers);
        while stragglers.try_join_next().is_some() {}
        stragglers.spawn(async { calls.await.unwrap_or_default() });
    }

    pub(crate) async fn close(&self) {
        let mut stragglers = std::mem::take(&mut *locked(&self.stragglers));
        // They may carry withdrawals, and a process often exits right after it closes its client.
        let finished = async { while stragglers.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(self.freshness() / 4, finished).await;
        stragglers.shutdown().await;
    }
}

/// Connects with RESP3, so that wake-ups share the connection, and with no timeout but the caller's.
pub(crate) async fn dial(
    info: &ConnectionInfo,
    config: AsyncConnectionConfig,
) -> Result<MultiplexedConnection> {
    let login =
        info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    let tcp = info.tcp_settings().clone().set_nodelay(true);
    let config = config.set_connection_timeout(None).set_response_timeout(None);
    let connecting = async {
        let client =
            redis::Client::open(info.clone().set_redis_settings(login).set_tcp_settings(tcp))?;
        client.get_multiplexed_async_connection_with_config(&config).await
    };
    connecting.await.map_err(|error| error::from_driver(info.addr(), error))
}
