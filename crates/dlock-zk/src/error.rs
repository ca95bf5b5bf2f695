//! What the driver's errors mean.

use dlock_core::{Error, ErrorKind};
use zookeeper_client::Error as ZkError;

/// Whether the error is about the connection or session, and so says nothing of the request.
pub(crate) fn is_outage(error: &ZkError) -> bool {
    !matches!(error, ZkError::NoNode | ZkError::NodeExists | ZkError::NotEmpty)
        && meaning(error).0 == ErrorKind::Unavailable
}

pub(crate) fn classify(error: ZkError) -> Error {
    let (kind, message) = meaning(&error);
    match error {
        // The driver takes the end of its task, which is how a connection is closed here, for a bug.
        ZkError::UnexpectedError(text) if text.ends_with("expect response, but got none") => {
            lost_connection()
        }
        error => Error::new(kind, message).with_source(error),
    }
}

pub(crate) fn lost_connection() -> Error {
    Error::unavailable("the connection to ZooKeeper was lost")
}

fn meaning(error: &ZkError) -> (ErrorKind, &'static str) {
    match error {
        ZkError::AuthFailed => (ErrorKind::Denied, "ZooKeeper refused the credentials"),
        ZkError::NoAuth => {
            (ErrorKind::Denied, "the password is wrong, or the user lacks a right on ZooKeeper")
        }
        ZkError::QuotaExceeded => (ErrorKind::Denied, "a quota on ZooKeeper is used up"),
        ZkError::InvalidAcl => {
            (ErrorKind::InvalidInput, "the ACL for new nodes does not fit the credentials")
        }
        ZkError::BadArguments(_) | ZkError::NoChildrenForEphemerals => {
            (ErrorKind::InvalidInput, "ZooKeeper cannot use this address or path")
        }
        ZkError::Unimplemented => (ErrorKind::Unsupported, "ZooKeeper 3.6 or later is needed"),
        _ => (ErrorKind::Unavailable, "a request to ZooKeeper failed"),
    }
}
