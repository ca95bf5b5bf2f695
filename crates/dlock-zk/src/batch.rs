//! A batch: one multi for its writes, a proof of the session, and one multi for what is left to read.
//!
//! A claim holds when the admission rule lets it past the children with lower numbers. Its token is
//! the zxid that created it, which rises in the same order, and never starts again.

use std::collections::BTreeMap;
use std::sync::Arc;

use dlock_core::backend::{Claim, Moment, Op, Reply, Request, Status};
use dlock_core::{Error, ErrorKind, Mode, Profile, Result};
use zookeeper_client::{Error as ZkError, MultiReadResult};

use crate::connection::Connection;
use crate::error::classify;
use crate::format::{self, CONTAINER, Child};
use crate::session::Session;
use crate::write::{self, Change, Done, Step};

/// The answers to a batch, as far as they are known.
type Answers = [Option<Result<Status>>];

pub(crate) async fn execute(session: &Session, batch: &[&Request]) -> Result<Vec<Result<Reply>>> {
    let began = Moment::now();
    let connection = session.connection().await?;
    // A batch that began now might be dropped half-way, and take the new connection with it. Its
    // repeat would then wait as long for the next one, for ever.
    if began.elapsed() > Profile::timeout(session.ttl) / 2 {
        return Err(Error::unavailable("connecting to ZooKeeper again took too long"));
    }
    let mut doubt = Doubt(Some(&connection));
    // Whatever went wrong, some of the writes may have been applied.
    let replies = apply(&connection, batch).await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => error,
        _ => Error::unavailable("a batch failed half-way").with_source(error),
    })?;
    doubt.0 = None;
    Ok(replies)
}

/// Discards the connection of a batch that fails or is dropped. The next connection finds out which
/// nodes were created, before any call may use it.
struct Doubt<'a>(Option<&'a Connection>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            connection.discard();
        }
    }
}

async fn apply(connection: &Connection, batch: &[&Request]) -> Result<Vec<Result<Reply>>> {
    let expiry = connection.within_reach();
    let renews = |request: &&Request| matches!(request.op, Op::Enter | Op::Renew);
    let mut answers = vec![None; batch.len()];

    let steps = plan(connection, batch);
    for (step, done) in write::apply(connection, steps).await? {
        answers[step.index] = record(connection, &batch[step.index].claim, &step, done);
    }
    if batch.iter().any(renews) {
        connection.prove(expiry).await?;
    }
    let refused = look(connection, batch, &mut answers).await?;
    // An `Enter` that fails must leave nothing.
    for (step, done) in write::apply(connection, refused).await? {
        if let Some(Err(error)) = record(connection, &batch[step.index].claim, &step, done) {
            let stuck = Error::unavailable("cannot withdraw a refused claim").with_source(error);
            answers[step.index] = Some(Err(stuck));
        }
    }

    let reply = |(request, answer): (_, Option<Result<Status>>)| {
        // What needed neither a write nor a read has no node.
        let status = answer.unwrap_or(Ok(Status::Absent))?;
        Ok(if renews(request) { Reply::until(status, expiry) } else { status.into() })
    };
    Ok(batch.iter().zip(answers).map(reply).collect())
}

/// The writes that a batch needs, each with a guess about its container.
fn plan<'a>(connection: &Connection, batch: &[&'a Request]) -> Vec<Step<'a>> {
    let mut claims = connection.claims();
    let mut steps: Vec<Step<'a>> = Vec::new();
    for (index, Request { op, claim, .. }) in batch.iter().enumerate() {
        let node = claims.get(claim).unwrap_or_default();
        let (change, with_container) = match (op, node.sequence) {
            (Op::Enter, None) => {
                claims.note(claim, connection.shared.root.weight(&claim.name));
                let before = steps.last().filter(|step| step.claim.name == claim.name);
                let standing =
                    || claims.has_node(&claim.name, None) || claims.was_left_standing(&claim.name);
                (Change::Create, before.map_or_else(|| !standing(), |step| step.with_container))
            }
            (Op::Withdraw, Some(sequence)) => {
                let last = node.alone && !claims.has_node(&claim.name, Some(claim.id));
                (Change::Delete { sequence }, last)
            }
            (Op::Withdraw, None) => {
                claims.forget(claim);
                continue;
            }
            _ => continue,
        };
        steps.push(Step { index, claim, change, with_container });
    }
    steps
}

/// Notes what a write did, and answers its request if that takes no reading.
fn record(
    connection: &Connection,
    claim: &Arc<Claim>,
    step: &Step<'_>,
    done: Done,
) -> Option<Result<Status>> {
    let mut claims = connection.claims();
    let status = match done {
        Done::Created { sequence, token } => {
            claims.update(claim, |node| {
                (node.sequence, node.token, node.alone) = (Some(sequence), token, token.is_some());
            });
            // Behind another waiter of this client, who else is ahead does not matter yet. A permit
            // must look all the same, for one that disagrees about their number.
            let follows = claims.first_waiter(&claim.name).is_some();
            if token.is_none() && follows && claim.waits && !matches!(claim.mode, Mode::Permit(_)) {
                claims.start_waiting(claim);
                connection.poke((claim.name.clone(), Vec::new()));
                return Some(Ok(Status::Waiting));
            }
            return token.map(Status::Held).map(Ok);
        }
        Done::Refused(error) => {
            if matches!(step.change, Change::Create) {
                claims.forget(claim);
            }
            return Some(Err(error));
        }
        Done::Deleted => Status::Withdrawn,
        Done::Missing => Status::Absent,
    };
    claims.forget(claim);
    claims.set_left_standing(&claim.name, !step.with_container);
    if !step.with_container {
        connection.poke((claim.name.clone(), Vec::new()));
    }
    Some(Ok(status))
}

/// A lock's claims, and whether its container is dlock's and has no other child than one.
type Listing = Result<(Vec<Child>, bool)>;

/// Reads how the unanswered claims stand. It returns the deletions of those that may not enter.
async fn look<'a>(
    connection: &Connection,
    batch: &[&'a Request],
    answers: &mut Answers,
) -> Result<Vec<Step<'a>>> {
    let root = &connection.shared.root;
    let mut asked = Vec::new();
    let mut listings = BTreeMap::<&Arc<str>, Listing>::new();
    for (index, Request { claim, .. }) in batch.iter().enumerate() {
        let node = connection.claims().get(claim).unwrap_or_default();
        if let (None, Some(sequence)) = (&answers[index], node.sequence) {
            asked.push((index, sequence, node.token));
            if node.token.is_none() {
                listings.insert(&claim.name, Ok((Vec::new(), false)));
            }
        }
    }

    let mut multi = connection.client.new_multi_reader();
    for path in listings.keys().map(|name| root.lock(name)) {
        multi.add_get_children(&path).and_then(|()| multi.add_get_data(&path)).map_err(classify)?;
    }
    for &(index, sequence, _) in &asked {
        multi.add_get_data(&root.claim(&batch[index].claim, sequence)).map_err(classify)?;
    }
    let mut results = multi.commit().await.map_err(classify)?.into_iter();
    for listing in listings.values_mut() {
        match (results.next(), results.next()) {
            (Some(MultiReadResult::Children { children }), container) => {
                let ours = matches!(container, Some(MultiReadResult::Data { data, .. }) if data == CONTAINER);
                let alone = ours && children.len() == 1;
                *listing = Ok((Child::queue(children), alone));
            }
            (other, _) => missing(other).unwrap_or_else(|error| *listing = Err(error)),
        }
    }

    let mut refused = Vec::new();
    for (index, sequence, token) in asked {
        let Request { op, claim, .. } = &batch[index];
        let answer = match results.next() {
            // Only a revoke changes a claim's data.
            Some(MultiReadResult::Data { stat, .. }) => match token {
                Some(_) if stat.version != 0 => Ok(Status::Revoked),
                Some(token) => Ok(Status::Held(token)),
                None => {
                    judge(connection, claim, sequence, stat.czxid as u64, &listings[&claim.name])
                }
            },
            other => missing(other).map(|()| Status::Absent),
        };
        match answer {
            Ok(Status::Absent) => {
                connection.claims().forget(claim);
                connection.poke((claim.name.clone(), Vec::new()));
            }
            Err(_) if *op == Op::Enter => {
                let change = Change::Delete { sequence };
                refused.push(Step { index, claim, change, with_container: false });
            }
            _ => {}
        }
        answers[index] = Some(answer);
    }
    for (name, listing) in listings {
        connection.poke((name.clone(), listing.map(|(queue, _)| queue).unwrap_or_default()));
    }
    Ok(refused)
}

/// Grants a claim, or has it wait, by the children ahead of it.
fn judge(
    connection: &Connection,
    claim: &Arc<Claim>,
    sequence: u32,
    token: u64,
    listing: &Listing,
) -> Result<Status> {
    let (queue, alone) = listing.as_ref().map_err(Error::clone)?;
    let Some(ahead) = format::ahead(queue, &format::child_name(claim, sequence)) else {
        return Ok(Status::Absent);
    };
    let mut claims = connection.claims();
    if claim.mode.admits(ahead.iter().map(|child| child.mode))? {
        claims.grant(claim, token);
        claims.update(claim, |node| node.alone = *alone);
        return Ok(Status::Held(token));
    }
    if claim.waits {
        claims.start_waiting(claim);
    }
    Ok(Status::Waiting)
}

/// Accepts a read that found no node, and no other failure.
fn missing(result: Option<MultiReadResult>) -> Result<()> {
    match result {
        Some(MultiReadResult::Error { err: ZkError::NoNode }) => Ok(()),
        Some(MultiReadResult::Error { err }) => Err(classify(err)),
        _ => Err(Error::unavailable("ZooKeeper's reply does not match the request")),
    }
}
