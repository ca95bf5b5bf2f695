//! One session, or more for a client with very many claims.
//!
//! A server ends a session with one transaction that names all of its nodes. If that outgrows
//! `jute.maxbuffer`, followers refuse it and the log cannot be read again (ZOOKEEPER-4306).

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::Result;
use dlock_core::backend::{Claim, Notifier, locked};
use futures_util::future::join_all;
use zookeeper_client::Acl;

use crate::format::Root;
use crate::servers::Servers;
use crate::session::Session;

/// The most bytes of paths in a session. With a batch in the other lane, that is under 1 MiB.
const ROOM: usize = 800_000;

#[derive(Debug)]
pub(crate) struct Sessions {
    pub first: Arc<Session>,
    all: Mutex<Vec<Arc<Session>>>,
    /// Locked while a session is added.
    servers: tokio::sync::Mutex<Servers>,
}

impl Sessions {
    pub(crate) async fn start(
        servers: Servers,
        ttl: Duration,
        root: Root,
        acl: Vec<Acl>,
        notifier: Notifier,
    ) -> Result<Self> {
        let first = Arc::new(Session::start(servers.clone(), ttl, root, acl, notifier).await?);
        Ok(Self { all: Mutex::new(vec![first.clone()]), first, servers: servers.into() })
    }

    /// The session in which the claim may have a node.
    pub(crate) fn of(&self, claim: &Claim) -> Option<Arc<Session>> {
        self.find(|session| locked(&session.shared.claims).get(claim).is_some())
    }

    /// A session that can take these new claims.
    pub(crate) async fn with_room(&self, claims: &[&Claim]) -> Result<Arc<Session>> {
        let shared = &self.first.shared;
        let needed: usize = claims.iter().map(|claim| shared.root.weight(&claim.name)).sum();
        let fits = |session: &Session| locked(&session.shared.claims).weight() + needed <= ROOM;
        if let Some(session) = self.find(fits) {
            return Ok(session);
        }
        let mut servers = self.servers.lock().await;
        if let Some(session) = self.find(fits) {
            return Ok(session);
        }
        // A call that a silent server used up is repeated, and must not begin there again.
        servers.move_on();
        let (root, acl, notifier) =
            (shared.root.clone(), shared.acl.clone(), shared.notifier.clone());
        let session = Session::start(servers.clone(), self.first.ttl, root, acl, notifier).await?;
        let session = Arc::new(session);
        locked(&self.all).push(session.clone());
        Ok(session)
    }

    pub(crate) async fn close(&self) {
        let all = locked(&self.all).clone();
        join_all(all.iter().map(|session| session.close())).await;
    }

    fn find(&self, wanted: impl Fn(&Session) -> bool) -> Option<Arc<Session>> {
        locked(&self.all).iter().find(|session| wanted(session)).cloned()
    }
}
