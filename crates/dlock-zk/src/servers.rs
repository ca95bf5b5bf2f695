//! The members of the ensemble, taken in turn.

use std::time::Duration;

use dlock_core::backend::{Host, Settings};
use dlock_core::{Error, Result};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zookeeper_client::{Connector, Error as ZkError, SessionInfo};

use crate::connection::{Dialled, dial};
use crate::error::{classify, is_outage};

#[derive(Clone, Debug)]
pub(crate) struct Servers {
    hosts: Vec<Host>,
    tls: bool,
    connector: Connector,
    turn: usize,
}

impl Servers {
    pub(crate) fn new(hosts: Vec<Host>, tls: bool, connector: Connector, seed: u64) -> Self {
        // Clients spread over the servers.
        let turn = (seed % hosts.len() as u64) as usize;
        let connector = connector.with_readonly(false).with_fail_eagerly();
        Self { hosts, tls, connector: connector.with_connection_timeout(Duration::ZERO), turn }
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
        &self,
        ttl: Duration,
        session: Option<SessionInfo>,
        limit: Duration,
    ) -> Result<Dialled, ZkError> {
        let connector = self.connector.clone().with_session_timeout(ttl);
        let connector = session.into_iter().fold(connector, Connector::with_session);
        let address = format!("{}://{}", if self.tls { "tcp+tls" } else { "tcp" }, self.host());
        timeout(limit, dial(connector, &address)).await.unwrap_or(Err(ZkError::Timeout))
    }

    /// Opens the first session. The driver allows a handshake only 2/5 of the lease that is asked
    /// for, so each server gets three tries.
    pub(crate) async fn reach(&mut self, ttl: Duration) -> Result<Dialled> {
        let limit = Settings::CONNECT_TIMEOUT / self.hosts.len() as u32;
        let mut tries = 3 * self.hosts.len();
        loop {
            tries -= 1;
            match self.dial(ttl, None, limit).await {
                Ok(dialled) => return Ok(dialled),
                Err(error) if !is_outage(&error) => return Err(classify(error)),
                Err(_) if tries > 0 => self.move_on(),
                Err(_) => break,
            }
        }
        // The driver keeps the cause to itself.
        let Host { name, port } = self.host();
        Err(match TcpStream::connect((name.as_str(), *port)).await {
            Err(cause) => self.unreachable().with_source(cause),
            Ok(_) if self.tls => self.unreachable().with_source(
                "the port is open, but either side refused the other's TLS certificate, \
                 or the server does not serve TLS there",
            ),
            Ok(_) => self.unreachable().with_source(
                "the port is open, but the server has no quorum, has too many connections, \
                 or wants TLS",
            ),
        })
    }

    pub(crate) fn unreachable(&self) -> Error {
        Error::unavailable(format!("cannot connect to ZooKeeper at {}", self.host()))
    }
}
