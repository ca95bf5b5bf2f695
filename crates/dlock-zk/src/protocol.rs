//! The backend: it takes each request to the session of its claim.

use std::sync::Arc;

use dlock_core::backend::{Backend, Op, Page, Reply, Request, Status, async_trait};
use dlock_core::{Entry, Feature, Profile, Result};

use crate::session::Session;
use crate::sessions::Sessions;
use crate::{batch, inspect};

/// With the longest names and labels, a multi stays under the server's limit of 1 MB.
const BATCH: usize = 128;

/// One client's connection to a ZooKeeper ensemble.
#[derive(Debug)]
pub struct ZooKeeperBackend {
    pub(crate) server: String,
    pub(crate) sessions: Sessions,
}

#[async_trait]
impl Backend for ZooKeeperBackend {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(&self.server, self.sessions.first.ttl).with(Feature::ALL);
        (profile.batch, profile.shared_lease) = (BATCH, true);
        profile
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let mut homes: Vec<_> = batch.iter().map(|it| self.sessions.of(&it.claim)).collect();
        let new: Vec<_> =
            (0..batch.len()).filter(|&i| batch[i].op == Op::Enter && homes[i].is_none()).collect();
        let mut order: Vec<Arc<Session>> = Vec::new();
        if !new.is_empty() {
            let claims: Vec<_> = new.iter().map(|&i| &*batch[i].claim).collect();
            let session = self.sessions.with_room(&claims).await?;
            new.iter().for_each(|&i| homes[i] = Some(session.clone()));
            order.push(session);
        }
        for session in homes.iter().flatten() {
            if !order.iter().any(|other| Arc::ptr_eq(other, session)) {
                order.push(session.clone());
            }
        }

        // A claim that no session has was never stored, or has ended with its session.
        let mut replies = vec![Ok(Status::Absent.into()); batch.len()];
        // New claims go last, so that they find the releases done.
        for session in order.iter().rev() {
            let at_home = |&i: &usize| homes[i].as_ref().is_some_and(|it| Arc::ptr_eq(it, session));
            let part: Vec<_> = (0..batch.len()).filter(at_home).collect();
            let requests: Vec<_> = part.iter().map(|&i| &batch[i]).collect();
            let answers = batch::execute(session, &requests).await;
            let answers = answers.unwrap_or_else(|error| vec![Err(error); part.len()]);
            part.into_iter().zip(answers).for_each(|(i, answer)| replies[i] = answer);
        }
        Ok(replies)
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        inspect::inspect(&*self.sessions.first.connection().await?, name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        inspect::list(&*self.sessions.first.connection().await?, prefix, cursor).await
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        inspect::revoke(&*self.sessions.first.connection().await?, name, entry, force).await
    }

    async fn close(&self) {
        self.sessions.close().await;
    }
}
