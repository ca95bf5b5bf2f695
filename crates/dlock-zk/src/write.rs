//! Creating and deleting nodes: a whole batch in one multi.
//!
//! A claim that makes the lock's container in the same multi is alone in it, and holds with no
//! listing. It deletes the container again as it leaves. Both are guesses, corrected on refusal.

use dlock_core::backend::Claim;
use dlock_core::{Error, Result};
use zookeeper_client::{Acls, CreateMode, Error as ZkError, MultiWriteResult, MultiWriter};

use crate::connection::{Connection, Shared};
use crate::error::{classify, is_outage};
use crate::format::{self, CONTAINER};

/// How often a step is sent while others keep creating and deleting its container.
const TRIES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Create,
    Delete { sequence: u32 },
}

/// One claim's part of a multi.
#[derive(Debug)]
pub(crate) struct Step<'a> {
    /// Its request's place in the batch.
    pub index: usize,
    pub claim: &'a Claim,
    pub change: Change,
    /// Whether the container is created before the node, or deleted after it.
    pub with_container: bool,
}

#[derive(Debug)]
pub(crate) enum Done {
    /// With a token if it is alone in a new container.
    Created {
        sequence: u32,
        token: Option<u64>,
    },
    Deleted,
    Missing,
    /// Nothing was changed.
    Refused(Error),
}

/// What a refusal leads to.
enum Remedy {
    Retry,
    MakeRoot,
    End(Done),
}

pub(crate) async fn apply<'a>(
    connection: &Connection,
    steps: Vec<Step<'a>>,
) -> Result<Vec<(Step<'a>, Done)>> {
    let mut done = Vec::with_capacity(steps.len());
    let mut multis = if steps.is_empty() { Vec::new() } else { vec![steps] };
    for _ in 0..TRIES {
        let mut sent = Vec::new();
        for steps in multis.drain(..) {
            let mut multi = connection.client.new_multi_writer();
            for step in &steps {
                step.add_to(&mut multi, &connection.shared).map_err(classify)?;
            }
            sent.push((steps, connection.commit(multi)));
        }
        let mut rootless = false;
        for (steps, reply) in sent {
            let (culprit, error) = match reply.await? {
                Ok(results) => {
                    let mut results = results.into_iter();
                    for step in steps {
                        let outcome = step.read(results.by_ref().take(step.operations()))?;
                        done.push((step, outcome));
                    }
                    continue;
                }
                Err(refusal) => refusal,
            };
            let mut first = 0;
            for mut step in steps {
                let own = first..first + step.operations();
                first = own.end;
                let blamed = own.contains(&culprit);
                match if blamed { step.remedy(culprit - own.start, &error) } else { Remedy::Retry }
                {
                    Remedy::End(outcome) => done.push((step, outcome)),
                    remedy => {
                        rootless |= matches!(remedy, Remedy::MakeRoot);
                        // A refusal names only the first culprit, so each step now travels alone.
                        multis.push(vec![step]);
                    }
                }
            }
        }
        if rootless && let Some(error) = make_root(connection).await? {
            let creating = multis.extract_if(.., |steps| matches!(steps[0].change, Change::Create));
            done.extend(creating.flatten().map(|step| (step, Done::Refused(error.clone()))));
        }
    }
    let restless =
        || Error::unavailable("other clients keep creating and deleting the lock's node");
    done.extend(multis.into_iter().flatten().map(|step| (step, Done::Refused(restless()))));
    Ok(done)
}

/// Creates the root and its ancestors, or says why the server refused.
async fn make_root(connection: &Connection) -> Result<Option<Error>> {
    let Shared { root, acl, .. } = &*connection.shared;
    let container = CreateMode::Container.with_acls(Acls::new(acl));
    match connection.client.mkdir(root.path(), &container).await {
        Ok(()) => Ok(None),
        Err(error) if is_outage(&error) => Err(classify(error)),
        Err(error) => Ok(Some(classify(error))),
    }
}

impl Step<'_> {
    fn operations(&self) -> usize {
        1 + usize::from(self.with_container)
    }

    fn add_to(&self, multi: &mut MultiWriter<'_>, shared: &Shared) -> Result<(), ZkError> {
        let (Shared { root, acl, .. }, claim) = (shared, self.claim);
        let container = self.with_container.then(|| root.lock(&claim.name));
        match self.change {
            Change::Create => {
                let acl = Acls::new(acl);
                if let Some(path) = container {
                    multi.add_create(&path, CONTAINER, &CreateMode::Container.with_acls(acl))?;
                }
                let path = root.child(&claim.name, &format::stem(claim));
                let options = CreateMode::EphemeralSequential.with_acls(acl);
                multi.add_create(&path, claim.record().as_bytes(), &options)
            }
            Change::Delete { sequence } => {
                multi.add_delete(&root.claim(claim, sequence), None)?;
                container.map_or(Ok(()), |path| multi.add_delete(&path, None))
            }
        }
    }

    fn read(&self, results: impl Iterator<Item = MultiWriteResult>) -> Result<Done> {
        let results: Vec<_> = results.collect();
        let (path, token) = match &results[..] {
            [MultiWriteResult::Create { path, .. }] => (format::split_sequence(path), None),
            // One multi has one zxid. Older servers give a valid stat only for the container.
            [MultiWriteResult::Create { stat, .. }, MultiWriteResult::Create { path, .. }] => {
                (format::split_sequence(path), (!stat.is_invalid()).then_some(stat.czxid as u64))
            }
            _ => return Ok(Done::Deleted),
        };
        // This ends the connection, and the next one deletes the node as a stray.
        let (_, sequence) = path.ok_or_else(|| {
            Error::unavailable("the lock's sequence numbers are used up, until its node is deleted")
        })?;
        Ok(Done::Created { sequence, token })
    }

    fn remedy(&mut self, operation: usize, error: &ZkError) -> Remedy {
        match (self.change, self.with_container, operation, error) {
            (Change::Create, true, 0, ZkError::NoNode) => Remedy::MakeRoot,
            (Change::Create, true, 0, ZkError::NodeExists)
            | (Change::Create, false, _, ZkError::NoNode)
            | (Change::Delete { .. }, true, 1, _) => {
                self.with_container = !self.with_container;
                Remedy::Retry
            }
            (Change::Delete { .. }, _, _, ZkError::NoNode) => Remedy::End(Done::Missing),
            _ => Remedy::End(Done::Refused(classify(error.clone()))),
        }
    }
}
