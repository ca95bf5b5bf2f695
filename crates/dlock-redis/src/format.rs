//! Keys, and the script's arguments and answers. The `.lua` files describe what a key holds.

use std::sync::LazyLock;
use std::time::Duration;

use dlock_core::backend::{Host, Mode, Op, Request, Status};
use dlock_core::{Entry, Result};
use redis::{Script, Value};

use crate::error;

/// The functions of a queue are made only by a batch that needs them.
pub(crate) const BATCH: &str = concat!(
    include_str!("lua/term.lua"),
    include_str!("lua/prelude.lua"),
    "local function load_queue()\n",
    include_str!("lua/queue.lua"),
    "end\n",
    include_str!("lua/batch.lua"),
);
pub(crate) static BATCH_HASH: LazyLock<String> =
    LazyLock::new(|| Script::new(BATCH).get_hash().into());

/// A key for dlock's own use. No name can produce it, since 0xFF is not part of UTF-8.
pub(crate) fn own_key(prefix: &str, purpose: &str) -> Vec<u8> {
    [prefix.as_bytes(), b"\xff", purpose.as_bytes()].concat()
}

/// What the script does to a lock.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum Action {
    Enter = b'e',
    Try = b't',
    Renew = b'r',
    Withdraw = b'w',
    Inspect = b'i',
    AskToStop = b'a',
    ForceOut = b'f',
}

/// One request to the script.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub action: Action,
    pub key: String,
    pub id: String,
    pub payload: String,
    /// Whether the client knows that the claim was granted.
    pub holds: bool,
}

impl Step {
    pub(crate) fn new(action: Action, prefix: &str, name: &str, id: String) -> Self {
        Self { action, key: [prefix, name].concat(), id, payload: String::new(), holds: false }
    }

    pub(crate) fn of(prefix: &str, request: &Request) -> Self {
        let action = match request.op {
            Op::Enter if request.claim.waits => Action::Enter,
            Op::Enter => Action::Try,
            Op::Check | Op::Renew => Action::Renew,
            Op::Withdraw => Action::Withdraw,
        };
        Self::doing(action, prefix, request)
    }

    pub(crate) fn doing(
        action: Action,
        prefix: &str,
        Request { claim, token, .. }: &Request,
    ) -> Self {
        let enters = matches!(action, Action::Enter | Action::Try);
        Self {
            payload: if enters { claim.record() } else { String::new() },
            holds: token.is_some(),
            ..Self::new(action, prefix, &claim.name, claim.id.to_string())
        }
    }
}

/// A server's answer to a [`Step`].
#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Status(Status),
    /// RedLock: the claim is the oldest here, and waits only because this one came first.
    Rival(String),
    Entries(Vec<Entry>),
    /// Cluster: the key is served there, for good or, if `asking`, for this request.
    Redirect {
        to: Host,
        asking: bool,
    },
}

impl Answer {
    /// `paused` is the grace that was left when the step was sent.
    pub(crate) fn read(
        server: &str,
        step: &Step,
        value: Value,
        paused: Option<Duration>,
    ) -> Result<Self> {
        let status = match value {
            // A grant that the client has not heard of may have been made, and ended, before the
            // server lost data. It waits out the grace like any other.
            Value::Int(1..) if paused.is_some() && !step.holds => match step.action {
                Action::Renew => Status::Waiting,
                _ => Status::Paused(paused.unwrap_or_default()),
            },
            Value::Int(token @ 1..) => Status::Held(token as u64),
            Value::Int(0) => Status::Waiting,
            Value::Int(-1) => Status::Busy,
            Value::Int(-2) => Status::Paused(paused.unwrap_or_default()),
            Value::Int(-3) => Status::Revoked,
            Value::Int(-4) => Status::Withdrawn,
            Value::Int(-5) => Status::Absent,
            Value::BulkString(text) => {
                return Self::from_text(server, &String::from_utf8_lossy(&text));
            }
            Value::Array(rows) => {
                let entries: Option<_> = rows.into_iter().map(entry).collect();
                return entries.map(Self::Entries).ok_or_else(|| error::malformed(server));
            }
            _ => return Err(error::malformed(server)),
        };
        Ok(Self::Status(status))
    }

    fn from_text(server: &str, text: &str) -> Result<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["RIVAL", id] => Ok(Self::Rival(id.into())),
            ["PERMITS", ours, theirs] => match (ours.parse(), theirs.parse()) {
                (Ok(ours), Ok(theirs)) => Err(Mode::disagreement(ours, theirs)),
                _ => Err(error::malformed(server)),
            },
            _ => Err(error::from_script(server, text)),
        }
    }
}

fn entry(row: Value) -> Option<Entry> {
    let (id, token, revoked, record): (String, u64, bool, Vec<u8>) =
        redis::from_redis_value(row).ok()?;
    let entry = Entry::new(id, &record).revoked(revoked);
    Some(match token {
        _ if entry.holder.is_none() => entry.holding(None),
        0 => entry,
        _ => entry.holding(Some(token)),
    })
}

/// The answers to some steps.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub answers: Vec<Result<Answer>>,
    /// When the server was last known to be the primary, if another could take its place. Leases
    /// count from then, so that they end within the successor's grace.
    pub proof: Option<dlock_core::backend::Moment>,
}
