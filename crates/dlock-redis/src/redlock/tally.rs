//! Counting the nodes' answers to one request. There is no I/O here.

use std::time::Duration;

use dlock_core::backend::Status;
use dlock_core::{Error, ErrorKind, Result};

use crate::format::Answer;

/// What a round wants for a claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Goal {
    /// The lock, or else a place in the queues.
    Win,
    /// The lock, or else to know that another claim has it.
    Try,
    /// To keep its places. It never wins, so that only one round at a time can choose a token.
    Stay,
    /// To keep the lock, under this token.
    Keep(u64),
    Leave,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Final(Result<Status>),
    /// It has a majority, whose tokens differ. The highest counts once a majority has stored it.
    Settle(u64),
    /// Nobody may have a majority, and the others will give way, since this claim is the oldest.
    Split,
}

#[derive(Debug)]
pub(super) struct Tally {
    pub goal: Goal,
    nodes: usize,
    tokens: Vec<u64>,
    rivals: Vec<String>,
    /// The other answers that are votes.
    others: Vec<Status>,
    pauses: Vec<Duration>,
    errors: Vec<Error>,
}

impl Tally {
    pub(super) fn new(goal: Goal, nodes: usize) -> Self {
        let (tokens, rivals, others, pauses, errors) = Default::default();
        Self { goal, nodes, tokens, rivals, others, pauses, errors }
    }

    pub(super) fn add(&mut self, answer: Result<Answer>) {
        match answer {
            Ok(Answer::Status(Status::Held(token))) => self.tokens.push(token),
            Ok(Answer::Status(Status::Paused(left))) => self.pauses.push(left),
            Ok(Answer::Status(status)) => self.others.push(status),
            Ok(Answer::Rival(id)) => self.rivals.push(id),
            Ok(_) => self.errors.push(crate::error::malformed("a RedLock node")),
            Err(error) => self.errors.push(error),
        }
    }

    /// Whether the nodes that have not answered need not be waited for.
    pub(super) fn is_decided(&self) -> bool {
        let silent = self.nodes - self.votes() - self.pauses.len() - self.errors.len();
        let refused = self.errors.iter().any(|error| error.kind() != ErrorKind::Unavailable);
        let hopeless = !self.is_majority(self.votes() + silent) && !refused;
        let counted = self.is_majority(self.votes());
        let open = self.is_majority(self.tokens.len() + silent) && !self.has_majority();
        silent == 0
            || hopeless
            || counted && !(open && matches!(self.goal, Goal::Try | Goal::Keep(_)))
    }

    /// Whether a waiter has reason to enter again, which no node will tell it.
    pub(super) fn should_wake(&self) -> bool {
        match self.goal {
            Goal::Win => self.has_majority(),
            Goal::Stay => !self.tokens.is_empty() || self.count(Status::Absent) > 0,
            _ => false,
        }
    }

    /// Whether a key of another kind of client is in the way. Its release wakes nobody.
    pub(super) fn met_stranger(&self) -> bool {
        self.count(Status::Busy) > 0
    }

    pub(super) fn verdict(&self) -> Verdict {
        let rules_out = |refusals| !self.is_majority(self.nodes - refusals);
        let status = match self.goal {
            _ if self.count(Status::Revoked) > 0 => Status::Revoked,
            Goal::Keep(token) if self.has_majority() => Status::Held(token),
            Goal::Keep(_) if rules_out(self.others.len()) => Status::Absent,
            Goal::Keep(_) => return Verdict::Final(self.no_majority()),
            _ if !self.is_majority(self.votes()) => return Verdict::Final(self.no_majority()),
            Goal::Leave if rules_out(self.count(Status::Absent)) => Status::Absent,
            Goal::Leave => Status::Withdrawn,
            Goal::Win | Goal::Try if self.has_majority() => {
                let highest = self.tokens.iter().copied().max().unwrap_or_default();
                if !self.is_majority(self.tokens.iter().filter(|&&token| token == highest).count())
                {
                    return Verdict::Settle(highest);
                }
                Status::Held(highest)
            }
            Goal::Try if self.others.is_empty() && !self.rival_has_majority() => {
                return Verdict::Split;
            }
            Goal::Win | Goal::Try | Goal::Stay => Status::Waiting,
        };
        Verdict::Final(Ok(status))
    }

    fn no_majority(&self) -> Result<Status> {
        match self.pauses.iter().min() {
            Some(&left) if self.is_majority(self.nodes - self.errors.len()) => {
                Ok(Status::Paused(left))
            }
            _ => Err(no_majority(self.nodes, &self.errors)),
        }
    }

    fn rival_has_majority(&self) -> bool {
        self.rivals
            .iter()
            .any(|id| self.is_majority(self.rivals.iter().filter(|other| *other == id).count()))
    }

    fn has_majority(&self) -> bool {
        self.is_majority(self.tokens.len())
    }

    fn is_majority(&self, count: usize) -> bool {
        count > self.nodes / 2
    }

    fn votes(&self) -> usize {
        self.tokens.len() + self.rivals.len() + self.others.len()
    }

    fn count(&self, status: Status) -> usize {
        self.others.iter().filter(|&&other| other == status).count()
    }
}

/// It is final only if every node refused for good: any other may have applied the request.
pub(super) fn no_majority(nodes: usize, errors: &[Error]) -> Error {
    let summary = format!("no majority of the {nodes} RedLock servers answered");
    let Some(first) = errors.first() else { return Error::unavailable(summary + " in time") };
    let alike = errors.iter().filter(|error| error.kind() == first.kind()).count();
    let kind = if alike == nodes { first.kind() } else { ErrorKind::Unavailable };
    Error::new(kind, summary).with_source(first.clone())
}
