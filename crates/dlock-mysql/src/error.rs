//! What the driver's errors mean.

use std::io;

use dlock_core::{Error, ErrorKind};
use sqlx::mysql::MySqlDatabaseError;

pub(crate) const NO_SUCH_THREAD: u16 = 1094;
pub(crate) const NOT_OWNER_OF_THREAD: u16 = 1095;
pub(crate) const DEADLOCK: u16 = 1213;
const INTERRUPTED: u16 = 1317;

/// The server's number for the error, if the server sent it.
pub(crate) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// The [`number`] of the error that [`classify`] made this one from.
pub(crate) fn cause(error: &Error) -> Option<u16> {
    number(std::error::Error::source(error)?.downcast_ref()?)
}

/// Whatever is not known to be a refusal may have been applied, and so is `Unavailable`.
pub(crate) fn classify(address: &str, error: sqlx::Error) -> Error {
    let kind = match number(&error) {
        // The user, its password or its host; a locked or expired account; no TLS.
        Some(1045 | 1130 | 1698 | 1820 | 1862 | 3118 | 3159 | 4151) => ErrorKind::Denied,
        // A missing right.
        Some(1044 | NOT_OWNER_OF_THREAD | 1142 | 1143 | 1227) => ErrorKind::Denied,
        // A missing database, table, column or index; a column that takes no value, or too short a
        // one; a binary log of statements.
        Some(1049 | 1146 | 1054 | 1176 | 1364 | 1406 | 1665) => ErrorKind::InvalidInput,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("MySQL at {address}")).with_source(error)
}

/// As [`classify`], for an error that came before any query was sent.
pub(crate) fn classify_handshake(address: &str, error: sqlx::Error) -> Error {
    let kind = match &error {
        sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => ErrorKind::InvalidInput,
        // How rustls reports that either side refused the other's certificate.
        sqlx::Error::Io(io) if io.kind() == io::ErrorKind::InvalidData => ErrorKind::Denied,
        _ => return classify(address, error),
    };
    Error::new(kind, format!("MySQL at {address}")).with_source(error)
}

/// For a failure after a commit: any other kind would claim that nothing changed.
pub(crate) fn half_done(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => error,
        _ => Error::unavailable("a request was left half done").with_source(error),
    }
}

/// Whether a `KILL QUERY`, or the server's limit on a statement's time, ended a statement.
pub(crate) fn is_interruption(error: &Error) -> bool {
    // The limits are MariaDB's `max_statement_time` and MySQL's `max_execution_time`.
    matches!(cause(error), Some(INTERRUPTED | 1969 | 3024))
}
