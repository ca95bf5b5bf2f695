//! The lease that a client's claims share.
//!
//! Only requests keep it alive. When it cannot be trusted it is *retired*: it is left to expire, and
//! each wanted claim moves to a new lease at its next renewal. That happens after
//!
//! - **a put or delete with an unknown outcome.** If the put lands after its claim was withdrawn, the
//!   key ends with the old lease. If the delete lands late, no newer claim has that key.
//! - **an election.** A deposed leader may answer a keep-alive that its successor never sees. It may
//!   also revoke a live lease by its own stale timer (etcd issue 15247).

use std::{sync::Mutex, time::Duration};

use dlock_core::backend::{Moment, locked};
use dlock_core::{Error, Result};
use etcd_client::{LeaseGrantOptions, ResponseHeader};

use crate::{connection::Connection, error::convert};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub id: i64,
    pub ttl: Duration,
    /// The Raft term in which it was granted.
    pub term: u64,
    /// When its grant or last keep-alive was sent.
    refreshed: Moment,
}

impl Lease {
    /// Its earliest end. A keep-alive does not pass through Raft, so this is only sure once a later
    /// transaction has been answered in the lease's term.
    pub(crate) fn expires(self) -> Moment {
        self.refreshed + self.ttl
    }
}

#[derive(Debug)]
pub(crate) struct Leases(Mutex<State>);

#[derive(Debug)]
struct State {
    current: Option<Lease>,
    /// Ids rise, so that a late request can never move a claim back to an earlier lease.
    last_id: i64,
    seconds: i64,
}

impl Leases {
    pub(crate) fn new(client: u64, ttl: Duration) -> Self {
        let seconds = ttl.as_nanos().div_ceil(1_000_000_000) as i64;
        Self(Mutex::new(State { current: None, last_id: (client >> 2) as i64, seconds }))
    }

    pub(crate) fn current(&self) -> Option<Lease> {
        locked(&self.0).current
    }

    pub(crate) fn retire(&self, id: i64) {
        locked(&self.0).current.take_if(|lease| lease.id == id);
    }

    /// A lease with at least 7/8 of its time left when this began.
    pub(crate) async fn fresh(&self, connection: &Connection) -> Result<Lease> {
        let _turn = connection.refreshing.lock().await;
        if let Some(lease) = self.current() {
            let age = lease.refreshed.elapsed();
            if age < lease.ttl / 8 {
                return Ok(lease);
            }
            if age < lease.ttl
                && let Some(lease) = self.keep_alive(connection, lease.id).await?
            {
                return Ok(lease);
            }
        }
        self.grant(connection).await
    }

    async fn keep_alive(&self, connection: &Connection, id: i64) -> Result<Option<Lease>> {
        let sent = Moment::now();
        // Opening the stream sends one keep-alive and checks its answer.
        match connection.client.lease_client().keep_alive(id).await {
            Ok(_) => Ok(locked(&self.0).current.as_mut().filter(|it| it.id == id).map(|lease| {
                lease.refreshed = lease.refreshed.max(sent);
                *lease
            })),
            Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn grant(&self, connection: &Connection) -> Result<Lease> {
        // The old lease is let go first, so that a claim which moves never ends sooner for it.
        let (id, seconds, refreshed) = {
            let mut state = locked(&self.0);
            (state.current, state.last_id) = (None, state.last_id + 1);
            (state.last_id, state.seconds, Moment::now())
        };
        let options = Some(LeaseGrantOptions::new().with_id(id));
        let grant =
            connection.client.lease_client().grant(seconds, options).await.map_err(convert)?;
        let ttl = Duration::from_secs(grant.ttl().unsigned_abs());
        let term = grant.header().map_or(0, ResponseHeader::raft_term);

        let mut state = locked(&self.0);
        if state.last_id != id {
            return Err(Error::unavailable("etcd granted a lease too late"));
        }
        state.seconds = grant.ttl();
        Ok(*state.current.insert(Lease { id, ttl, term, refreshed }))
    }

    /// Notes that a write is being sent, under `lease` if it needs one.
    pub(crate) fn doubt(&self, lease: Option<Lease>) -> Doubt<'_> {
        Doubt { leases: self, id: lease.or_else(|| self.current()).map(|lease| lease.id) }
    }
}

/// Retires a lease when it is dropped, unless the write was answered.
pub(crate) struct Doubt<'a> {
    leases: &'a Leases,
    id: Option<i64>,
}

impl Doubt<'_> {
    pub(crate) fn answered(mut self) {
        self.id = None;
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.leases.retire(id);
        }
    }
}
