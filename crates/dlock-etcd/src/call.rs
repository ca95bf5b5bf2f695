//! One try at a batch, on one connection.

use std::slice;

use dlock_core::backend::{Moment, Op, Reply, Request, locked};
use dlock_core::{Error, ErrorKind, Profile, Result};

use crate::transaction::Transaction;
use crate::{EtcdBackend, connection::Connection, error::is_refusal};

pub(crate) struct Call<'a> {
    pub etcd: &'a EtcdBackend,
    pub connection: &'a Connection,
    pub began: Moment,
}

impl Call<'_> {
    pub(crate) async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let known: Vec<bool> = {
            let mut claims = locked(&self.etcd.claims);
            batch.iter().map(|request| claims.get(&request.claim).is_some()).collect()
        };
        let replies = self.send(batch).await?;
        for ((request, reply), known) in batch.iter().zip(&replies).zip(known) {
            if !known && reply.as_ref().is_err_and(|it| it.kind() != ErrorKind::Unavailable) {
                self.abandon(request).await?;
            }
        }
        Ok(replies)
    }

    /// Whether the next round trip is better left to the next try. A call that runs out of time
    /// loses its connection and its lease, so on a slow server no try would get past replacing them.
    fn is_late(&self) -> bool {
        self.began.elapsed() > Profile::timeout(self.etcd.profile.ttl) / 3
    }

    /// Sends a batch as one transaction. If the server refuses that, each request goes alone.
    async fn send(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let refusal = match self.commit(batch).await {
            Err(error) if is_refusal(&error) => error,
            result => return result,
        };
        if batch.len() == 1 {
            return Ok(vec![Err(refusal)]);
        }
        let mut replies = Vec::new();
        for request in batch {
            match self.commit(slice::from_ref(request)).await {
                Ok(reply) => replies.extend(reply),
                Err(error) if is_refusal(&error) => replies.push(Err(error)),
                Err(error) => return Err(error),
            }
        }
        Ok(replies)
    }

    async fn commit(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let Self { etcd, connection, .. } = self;
        let renews = batch.iter().any(|request| matches!(request.op, Op::Enter | Op::Renew));
        // Each turn but the last finds a key that an earlier try had created.
        for _ in 0..=batch.len() {
            let lease = match renews && !self.is_late() {
                true => Some(etcd.leases.fresh(connection).await?),
                false => None,
            };
            if self.is_late() {
                return Ok(vec![Err(Error::unavailable("etcd is slow to answer")); batch.len()]);
            }
            let (transaction, payload) = {
                let (mut claims, waiters) = (locked(&etcd.claims), locked(&etcd.waiters));
                Transaction::new(batch, lease, &etcd.keys, &mut claims, &waiters)
            };
            let doubt = transaction.changes_queues().then(|| etcd.leases.doubt(lease));
            let result = payload.send(connection).await;
            if let Some(doubt) = doubt
                && result.as_ref().err().is_none_or(is_refusal)
            {
                doubt.answered();
            }

            let response = result?;
            if let Some(lease) = lease.filter(|lease| lease.term != response.term) {
                etcd.leases.retire(lease.id);
            }
            let mut claims = locked(&etcd.claims);
            if response.succeeded {
                return Ok(transaction.answer(&response, &mut claims, &mut locked(&etcd.waiters)));
            }
            transaction.adopt(&response, &mut claims);
        }
        Err(Error::unavailable("etcd kept finding a new claim's key taken"))
    }

    /// Removes what is left of a claim whose first `Enter` failed for good: no `Withdraw` follows.
    async fn abandon(&self, request: &Request) -> Result<()> {
        let (Self { etcd, connection, .. }, claim) = (self, &request.claim);
        let stored = locked(&etcd.claims).get(claim).copied();
        if let Some(stored) = stored.filter(|stored| stored.revision.is_some()) {
            let doubt = etcd.leases.doubt(None);
            let key = etcd.keys.claim(&claim.name, stored.slot);
            // Whatever the cause, only this kind of error brings a `Withdraw`.
            let failed = |error| Error::unavailable("etcd kept a refused claim").with_source(error);
            connection.kv().delete(key, None).await.map_err(failed)?;
            doubt.answered();
        }
        locked(&etcd.claims).remove(claim);
        Ok(())
    }
}
