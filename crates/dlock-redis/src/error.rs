//! What the server's and the driver's errors mean.

use std::fmt::Display;

use dlock_core::{Error, ErrorKind};
use redis::RedisError;

/// An error of the driver, or a server's answer to a whole command.
pub(crate) fn from_driver(server: impl Display, error: RedisError) -> Error {
    let text = format!("{} {error}", error.code().unwrap_or_default());
    // Such an answer repeats the command's arguments, which for HELLO include the password.
    if text.contains("unknown command") || error.kind() == redis::ErrorKind::RESP3NotSupported {
        let message = format!(
            "{server} lacks a command that dlock needs: it must be Redis 7 or later, or Valkey, \
             in the role that the URL's scheme names"
        );
        return Error::new(ErrorKind::Unsupported, message);
    }
    let kind = match error.kind() {
        redis::ErrorKind::AuthenticationFailed => ErrorKind::Denied,
        redis::ErrorKind::InvalidClientConfig => ErrorKind::InvalidInput,
        _ => kind(&text),
    };
    Error::new(kind, format!("Redis at {server}")).with_source(error)
}

/// The script's answer to one request that failed.
pub(crate) fn from_script(server: impl Display, text: &str) -> Error {
    Error::new(kind(text), format!("Redis at {server}: {text}"))
}

pub(crate) fn malformed(server: impl Display) -> Error {
    Error::unavailable(format!("Redis at {server} sent an answer that dlock cannot read"))
}

pub(crate) fn silent(server: impl Display) -> Error {
    Error::unavailable(format!("no answer in time from {server}"))
}

/// Whatever is not known to be final may pass: read-only, out of memory, loading, cluster down.
fn kind(text: &str) -> ErrorKind {
    // Inside a script, a missing right has no code of its own, and its words differ by version.
    const DENIED: &[&str] = &[
        "NOAUTH",
        "WRONGPASS",
        "NOPERM",
        "DENIED",
        "ACL failure",
        "user executing the script",
        "invalid peer certificate",
        "received fatal alert",
    ];
    const INVALID: &[&str] = &["switch database", "cluster support disabled", "No such master"];
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if says(DENIED) {
        ErrorKind::Denied
    } else if says(INVALID) {
        ErrorKind::InvalidInput
    } else {
        ErrorKind::Unavailable
    }
}
