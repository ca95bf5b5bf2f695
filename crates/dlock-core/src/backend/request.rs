//! What is asked of a backend, and what it answers.

use std::{sync::Arc, time::Duration};

use super::{Claim, Moment};

/// One step in the life of one claim.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What to do.
    pub op: Op,
    /// The claim to do it to.
    pub claim: Arc<Claim>,
    /// The claim's token, if it is known to have been granted.
    pub token: Option<u64>,
}

/// What a [`Request`] asks for.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Op {
    /// Put the claim at the end of the queue with a full lease, and say how it stands. If it is
    /// there already, do as for `Renew`.
    Enter,
    /// Say how the claim stands, granting it if its turn has come. Sent after a wake-up. It is
    /// correct to do as for `Renew`.
    Check,
    /// Give a live claim a full lease again, and do as for `Check`. A claim that has ended stays
    /// ended.
    Renew,
    /// Remove the claim, held or not, and wake whoever is next.
    Withdraw,
}

/// How a claim stands on the server.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Status {
    /// It holds the lock, with this token.
    Held(u64),
    /// It is in the queue.
    Waiting,
    /// For `Enter`: someone holds or awaits the lock, and the claim was not stored, because it does
    /// not wait or there is no queue. A claim that waits is entered again, with backoff.
    Busy,
    /// For `Enter`: the server is in its restart grace for about this long, and the claim was not
    /// stored.
    Paused(Duration),
    /// It holds the lock, and was asked to stop.
    Revoked,
    /// For `Withdraw`: it is gone now.
    Withdrawn,
    /// It was not there. For `Withdraw` this tells the holder that it had lost the lock, so a
    /// backend that is not sure says `Withdrawn`.
    Absent,
}

/// The answer to a [`Request`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// How the claim stands.
    pub status: Status,
    /// The earliest that the server may end the claim's lease. `None` means the usual: a full lease
    /// from when an `Enter` or `Renew` was sent, and no change for a `Check`.
    pub expires: Option<Moment>,
}

impl Reply {
    /// A reply for a claim whose lease does not count from this request, as with a lease that a
    /// client's claims share. Count from when the request that renewed it was *sent*.
    pub fn until(status: Status, expires: Moment) -> Self {
        Self { status, expires: Some(expires) }
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self { status, expires: None }
    }
}
