//! A batch as one transaction: what it asks, and what its response means.

use std::collections::HashMap;

use dlock_core::backend::{Op, Reply, Request, Status};
use dlock_core::{Error, Mode, Result};
use etcd_client::{
    Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse,
};

use crate::claims::Claims;
use crate::format::{Keys, is_revoked};
use crate::queue::{Ahead, Queue};
use crate::{connection::Connection, error::convert, lease::Lease, wake::Waiters};

/// A request takes up to two of the 128 operations, and a nested transaction needs two to spare.
pub(crate) const MAX_BATCH: usize = 63;

/// Where a request's answer is. The numbers are places among the transaction's operations.
#[derive(Clone, Copy)]
enum Step {
    /// The claim is not stored, so nothing is asked.
    Unknown,
    Delete(usize),
    /// A new exclusive claim waits for every other key, so it only counts them.
    Count(usize),
    /// A claim that has held needs only its own key.
    Holder(usize),
    /// A far waiter reads its own key, and its marker's after it.
    Far {
        own: usize,
        marker: i64,
    },
    /// Any other shares one read of its lock's queue.
    Queue,
}

/// What a [`Transaction`] sends.
pub(crate) enum Payload {
    Txn(Txn),
    /// Deleting a key alone costs the server less, and is never refused for lack of space.
    Delete(String),
}

/// The server's answer to either.
pub(crate) struct Response {
    revision: i64,
    pub term: u64,
    pub succeeded: bool,
    results: Vec<TxnOpResponse>,
}

impl Payload {
    pub(crate) async fn send(self, connection: &Connection) -> Result<Response> {
        let (header, succeeded, results) = match self {
            Self::Txn(txn) => {
                let mut done = connection.commit(txn).await?;
                (done.take_header(), done.succeeded(), done.op_responses())
            }
            Self::Delete(key) => {
                let mut done = connection.kv().delete(key, None).await.map_err(convert)?;
                (done.take_header(), true, vec![TxnOpResponse::Delete(done)])
            }
        };
        let (revision, term) = header.map_or((0, 0), |it| (it.revision(), it.raft_term()));
        Ok(Response { revision, term, succeeded, results })
    }
}

pub(crate) struct Transaction<'a> {
    batch: &'a [Request],
    /// There is one if the batch has an `Enter` or a `Renew`.
    lease: Option<Lease>,
    steps: Vec<Step>,
    queues: HashMap<&'a str, usize>,
    /// The requests that create a key.
    created: Vec<&'a Request>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(
        batch: &'a [Request],
        lease: Option<Lease>,
        keys: &Keys,
        claims: &mut Claims,
        waiters: &Waiters,
    ) -> (Self, Payload) {
        let (mut ops, mut steps, mut created, mut new_keys) = (vec![], vec![], vec![], vec![]);
        // For each queue to read, the last claim that matters.
        let mut ends = HashMap::<&str, i64>::new();
        for request in batch {
            let Request { op, claim, token, .. } = request;
            if let (Op::Enter, Some(lease)) = (op, lease) {
                claims.add(claim, lease.id);
            }
            let Some(stored) = claims.get(claim) else {
                steps.push(Step::Unknown);
                continue;
            };
            let key = keys.claim(&claim.name, stored.slot);
            let write = match (op, lease, stored.revision) {
                (Op::Withdraw, ..) => {
                    stored.deletes = stored.deletes.saturating_add(1);
                    if batch.len() == 1 {
                        let (steps, queues) = (vec![Step::Delete(0)], HashMap::new());
                        return (
                            Self { batch, lease, steps, queues, created },
                            Payload::Delete(key),
                        );
                    }
                    Some(TxnOp::delete(key.clone(), None))
                }
                (Op::Enter, Some(lease), None) => {
                    created.push(request);
                    new_keys.push(key.clone());
                    let on_lease = PutOptions::new().with_lease(lease.id);
                    Some(TxnOp::put(key.clone(), claim.record(), Some(on_lease)))
                }
                (Op::Enter | Op::Renew, Some(lease), Some(revision)) if stored.lease < lease.id => {
                    Some(move_to(lease, &key, revision))
                }
                _ => None,
            };
            let marker = (*op == Op::Renew && write.is_none() && token.is_none())
                .then(|| waiters.marker(&claim.name, stored.revision?))
                .flatten();
            ops.extend(write);

            let place = ops.len();
            steps.push(match (op, stored.revision, marker) {
                (Op::Withdraw, ..) => Step::Delete(place - 1),
                (Op::Enter, None, _) if claim.mode == Mode::Exclusive => {
                    let count = GetOptions::new().with_prefix().with_count_only();
                    ops.push(TxnOp::get(keys.queue(&claim.name), Some(count)));
                    Step::Count(place)
                }
                (Op::Renew, ..) if token.is_some() => {
                    ops.push(TxnOp::get(key, None));
                    Step::Holder(place)
                }
                (.., Some(marker)) => {
                    ops.extend([TxnOp::get(key, None), TxnOp::get(marker.key, None)]);
                    Step::Far { own: place, marker: marker.revision }
                }
                (_, revision, None) => {
                    let end = ends.entry(&claim.name).or_default();
                    *end = revision.unwrap_or(i64::MAX).max(*end);
                    Step::Queue
                }
            });
        }
        let mut queues = HashMap::new();
        for (name, end) in ends {
            queues.insert(name, ops.len());
            let up_to_end = GetOptions::new().with_prefix().with_max_create_revision(end);
            ops.push(TxnOp::get(keys.queue(name), Some(up_to_end)));
        }

        // A put that is repeated, or late, must not change the key that is there. The guard is not
        // nested around each put, because etcd's quota overlooks nested puts.
        let absent = |key: &String| Compare::create_revision(key.as_str(), CompareOp::Equal, 0);
        let txn = Txn::new()
            .when(new_keys.iter().map(absent).collect::<Vec<_>>())
            .and_then(ops)
            .or_else(new_keys.into_iter().map(|key| TxnOp::get(key, None)).collect::<Vec<_>>());
        (Self { batch, lease, steps, queues, created }, Payload::Txn(txn))
    }

    /// Whether it creates or deletes a key, and so could do harm by arriving late. A move cannot.
    pub(crate) fn changes_queues(&self) -> bool {
        !self.created.is_empty() || self.steps.iter().any(|step| matches!(step, Step::Delete(_)))
    }

    /// Notes the keys that an earlier try had created, and that made this one change nothing.
    pub(crate) fn adopt(&self, response: &Response, claims: &mut Claims) {
        for (request, result) in self.created.iter().zip(&response.results) {
            if let (Some(stored), [found]) = (claims.get(&request.claim), found(result)) {
                (stored.revision, stored.lease) = (Some(found.create_revision()), found.lease());
            }
        }
    }

    pub(crate) fn answer(
        &self,
        response: &Response,
        claims: &mut Claims,
        waiters: &mut Waiters,
    ) -> Vec<Result<Reply>> {
        let &Response { revision: now, term, ref results, .. } = response;
        let read = |(&name, &place): (&&'a str, &usize)| (name, Queue::new(found(&results[place])));
        let queues: HashMap<_, _> = self.queues.iter().map(read).collect();
        for request in &self.created {
            if let (Some(stored), Some(lease)) = (claims.get(&request.claim), self.lease) {
                (stored.revision, stored.lease) = (Some(now), lease.id);
            }
        }

        let answer = |(Request { op, claim, .. }, &step): (&Request, &Step)| {
            let Some(stored) = claims.get(claim) else { return Ok(Status::Absent.into()) };
            let revision = stored.revision.unwrap_or_default();
            let created_at = |place: usize, revision| {
                found(&results[place]).first().filter(|key| key.create_revision() == revision)
            };
            let (own, ahead) = match step {
                Step::Unknown => return Ok(Status::Absent.into()),
                Step::Delete(place) => {
                    let missing = stored.deletes == 1
                        && matches!(&results[place], TxnOpResponse::Delete(it) if it.deleted() == 0);
                    waiters.remove(&claim.name, revision);
                    claims.remove(claim);
                    return Ok(if missing { Status::Absent } else { Status::Withdrawn }.into());
                }
                Step::Count(place) => (None, Some(Ahead::exclusive(others(&results[place])))),
                Step::Holder(place) => (created_at(place, revision), Some(Ahead::exclusive(0))),
                Step::Far { own, marker } => {
                    if created_at(own + 1, marker).is_none() {
                        waiters.passed_marker(&claim.name, revision);
                    }
                    (created_at(own, revision), None)
                }
                Step::Queue => {
                    let queue = &queues[&*claim.name];
                    (queue.find(revision), Some(queue.ahead(revision, claim.mode)?))
                }
            };

            stored.lease = own.map_or(stored.lease, KeyValue::lease);
            let status = match own {
                None if !matches!(step, Step::Count(_)) => Status::Absent,
                Some(own) if is_revoked(own) => Status::Revoked,
                _ if ahead.as_ref().is_some_and(Ahead::admits) => Status::Held(revision as u64),
                _ => Status::Waiting,
            };
            match (status, ahead) {
                (Status::Waiting, Some(ahead)) if claim.waits => {
                    waiters.insert(claim, revision, ahead, now);
                }
                (Status::Waiting, _) => {}
                _ => waiters.remove(&claim.name, revision),
            }
            match self.lease {
                _ if *op == Op::Check || status == Status::Absent => Ok(status.into()),
                Some(lease) if lease.id == stored.lease && lease.term == term => {
                    Ok(Reply::until(status, lease.expires()))
                }
                _ => Err(Error::unavailable("the claim must move to a new lease")),
            }
        };
        self.batch.iter().zip(&self.steps).map(answer).collect()
    }
}

/// Moves a key that still exists to a later lease. It keeps its value and its create revision.
fn move_to(lease: Lease, key: &str, revision: i64) -> TxnOp {
    let same = Compare::create_revision(key, CompareOp::Equal, revision);
    let earlier = Compare::lease(key, CompareOp::Less, lease.id);
    let put = TxnOp::put(key, [], Some(PutOptions::new().with_lease(lease.id).with_ignore_value()));
    TxnOp::txn(Txn::new().when([same, earlier]).and_then([put]))
}

fn found(result: &TxnOpResponse) -> &[KeyValue] {
    if let TxnOpResponse::Get(read) = result { read.kvs() } else { &[] }
}

/// How many keys a count found beside the claim's own. Anything odd keeps the claim waiting.
fn others(result: &TxnOpResponse) -> usize {
    let TxnOpResponse::Get(read) = result else { return usize::MAX };
    usize::try_from(read.count() - 1).unwrap_or(usize::MAX)
}
