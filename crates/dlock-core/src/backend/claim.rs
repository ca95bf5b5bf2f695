//! A claim: who wants which lock, in which mode.

use std::num::NonZeroU32;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, str::FromStr, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::{Error, Result};

/// A claim's id: 128 bits that no other claim has, written as 32 hexadecimal digits.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ClaimId {
    pub(crate) client: u64,
    pub(crate) serial: u64,
}

impl ClaimId {
    /// The id as a number. Its upper half is [`Notifier::client`](super::Notifier::client).
    pub fn get(self) -> u128 {
        u128::from(self.client) << 64 | u128::from(self.serial)
    }
}

impl From<u128> for ClaimId {
    fn from(id: u128) -> Self {
        Self { client: (id >> 64) as u64, serial: id as u64 }
    }
}

impl FromStr for ClaimId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self::from)
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.get())
    }
}

impl fmt::Debug for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// With whom a claim will share its lock.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Mode {
    /// With nobody: a mutex, a writer or a leader.
    Exclusive,
    /// With other readers.
    Shared,
    /// With other permits of the same semaphore, up to this many in all.
    Permit(NonZeroU32),
}

impl Mode {
    /// The admission rule: whether a claim in this mode holds, given the live claims before it.
    ///
    /// # Errors
    ///
    /// [`Mode::disagreement`], if one of them is a permit of a semaphore with another size.
    pub fn admits(self, ahead: impl IntoIterator<Item = Mode>) -> Result<bool> {
        let (mut count, mut alike) = (0, true);
        for other in ahead {
            match (self, other) {
                (Self::Exclusive, _) => return Ok(false),
                (Self::Permit(ours), Self::Permit(theirs)) if ours != theirs => {
                    return Err(Self::disagreement(ours.get(), theirs.get()));
                }
                _ => (count, alike) = (count + 1, alike && other == self),
            }
        }
        Ok(alike && !matches!(self, Self::Permit(permits) if count >= permits.get()))
    }

    /// The error for a permit that meets a live one with another count. Its claim must not stay.
    pub fn disagreement(ours: u32, theirs: u32) -> Error {
        Error::invalid(format!("the semaphore is in use with {theirs} permits, not {ours}"))
    }

    /// The stored form: `x`, `s`, or `p` and the number of permits.
    pub fn code(self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Exclusive => f.write_str("x"),
            Self::Shared => f.write_str("s"),
            Self::Permit(permits) => write!(f, "p{permits}"),
        })
    }

    /// Reads a [`code`](Mode::code). Anything else is exclusive, which is the safe reading.
    pub fn from_code(code: &str) -> Self {
        match code.strip_prefix('p').map(str::parse) {
            Some(Ok(permits)) => Self::Permit(permits),
            _ if code == "s" => Self::Shared,
            _ => Self::Exclusive,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permit(permits) => write!(f, "1 of {permits}"),
        }
    }
}

/// The process behind a claim.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Holder {
    /// The name of its host.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The client's label, or a candidate's value in an election. It may be empty.
    pub label: String,
}

/// One contender's place in one lock's queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Claim {
    /// Chosen before anything is sent, and never used again.
    pub id: ClaimId,
    /// The lock: 1 to 255 bytes, without the prefix.
    pub name: Arc<str>,
    /// With whom it shares.
    pub mode: Mode,
    /// Whether it waits for its turn. If not, a backend may answer
    /// [`Busy`](super::Status::Busy) without storing it.
    pub waits: bool,
    pub(crate) holder: Arc<Holder>,
    pub(crate) made: SystemTime,
}

impl Claim {
    /// The most bytes in a [`record`](Claim::record).
    pub const MAX_RECORD: usize = 1536;

    /// What to store with the claim, for [`Entry::new`](super::Entry::new) to read:
    /// `dlock1 MODE UNIX_MILLIS PID HOST LABEL`. The label may hold any character.
    pub fn record(&self) -> String {
        let Holder { host, pid, label } = &*self.holder;
        let millis = self.made.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        format!("dlock1 {} {millis} {pid} {host} {label}", self.mode.code())
    }
}

/// A name as one segment of a path: printable ASCII with no space or `/`, and neither `.` nor `..`.
/// Everything else is percent-encoded, so it has at most 765 bytes.
pub fn escape(name: &str) -> impl fmt::Display {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/');
    const DOTS: &AsciiSet = &AsciiSet::EMPTY.add(b'.');
    utf8_percent_encode(name, if matches!(name, "." | "..") { DOTS } else { UNSAFE })
}

/// The name that [`escape`] made this segment from.
pub fn unescape(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
