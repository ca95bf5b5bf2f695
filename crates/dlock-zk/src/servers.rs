//! The members of the ensemble, taken in turn.

use std::{fmt, time::Duration};

use dlock_core::backend::{Host, Moment, Settings};
use dlock_core::{Error, Result};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zookeeper_client::{Connector, Error as ZkError, SessionInfo};

use crate::connection::{Dialled, dial};
use crate::error::{classify, is_outage};

/// `user:password`, for the scheme `digest`.
#[derive(Clone)]
pub(crate) struct Digest(pub String);

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Digest").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Servers {
    hosts: Vec<Host>,
    tls: bool,
    connector: Connector,
    digests: Vec<Digest>,
    turn: usize,
}

impl Servers {
    pub(crate) fn new(
        hosts: Vec<Host>,
        tls: bool,
        connector: Connector,
        digests: Vec<Digest>,
        seed: u64,
    ) -> Self {
        // Clients spread over the servers.
        let turn = (seed % hosts.len() as u64) as usize;
        let connector = connector.with_readonly(false).with_fail_eagerly();
        Self {
            hosts,
            tls,
            connector: connector.with_connection_timeout(Duration::ZERO),
            digests,
            turn,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.hosts.len()
    }

    pub(crate) fn move_on(&mut self) {
        self.turn = (self.turn + 1) % self.count();
    }

    pub(crate) fn host(&self) -> &Host {
        &self.hosts[self.turn]
    }

    pub(crate) async fn dial(
        &mut self,
        ttl: Duration,
        session: Option<SessionInfo>,
        limit: Duration,
    ) -> Result<Dialled, ZkError> {
        let address = format!("{}://{}", if self.tls { "tcp+tls" } else { "tcp" }, self.host());
        loop {
            let connector = self.connector.clone().with_session_timeout(ttl);
            let connector = session.clone().into_iter().fold(connector, Connector::with_session);
            match timeout(limit, dial(connector, &address)).await.unwrap_or(Err(ZkError::Timeout)) {
                // The connector would log in along with its handshake, and a server on Netty sometimes
                // answers that first, which breaks the connection. Later requests queue up behind these.
                Ok(dialled) => {
                    for Digest(login) in &self.digests {
                        drop(dialled.client.auth("digest", login.as_bytes()));
                    }
                    return Ok(dialled);
                }
                // A server that enforces a login wants it before the driver's first ping.
                Err(ZkError::AuthFailed) if !self.digests.is_empty() => {
                    for Digest(login) in self.digests.drain(..) {
                        self.connector =
                            self.connector.clone().with_auth("digest", login.as_bytes());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Opens the first session. The caller limits the time.
    pub(crate) async fn reach(&mut self, ttl: Duration) -> Result<Dialled> {
        let limit = Settings::CONNECT_TIMEOUT / self.count() as u32;
        let mut refusals = 0;
        while refusals < self.count() {
            self.move_on();
            let began = Moment::now();
            match self.dial(ttl, None, limit).await {
                Ok(dialled) => return Ok(dialled),
                Err(error) if !is_outage(&error) => return Err(classify(error)),
                // The driver gives up on a slow server after 2/5 of the lease, and does not say so.
                Err(_) => refusals += usize::from(began.elapsed() < limit.min(ttl / 3)),
            }
        }
        // Nor does it say why a server refused.
        let Host { name, port } = self.host();
        let cause = match TcpStream::connect((name.as_str(), *port)).await {
            Err(cause) => return Err(self.unreachable().with_source(cause)),
            Ok(_) if self.tls => "refused the TLS certificate of the other, or it is no TLS port",
            Ok(_) => "closed it: the server may have no quorum or too many clients, or want TLS",
        };
        let unreachable = self.unreachable();
        Err(Error::unavailable(format!("{unreachable}: a connection opened, but one side {cause}")))
    }

    pub(crate) fn unreachable(&self) -> Error {
        Error::unavailable(format!("cannot connect to ZooKeeper at {}", self.host()))
    }
}
