//! What the driver's errors mean.

use std::error::Error as _;
use std::fmt;

use dlock_core::{Error, ErrorKind};
use tonic::Code;

/// The driver's error. Its own text may stop at "transport error", so this adds the root cause.
#[derive(Debug)]
struct Cause(etcd_client::Error);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match &self.0 {
            etcd_client::Error::GRpcStatus(status) => {
                f.write_str(status.message())?;
                status.source()
            }
            etcd_client::Error::TransportError(error) => {
                error.fmt(f)?;
                error.source()
            }
            other => return other.fmt(f),
        };
        let root = std::iter::successors(source, |&error| error.source()).last();
        root.map_or(Ok(()), |root| write!(f, ": {root}"))
    }
}

impl std::error::Error for Cause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

pub(crate) fn convert(error: etcd_client::Error) -> Error {
    use etcd_client::Error::{GRpcStatus, InvalidArgs, InvalidUri, TransportError};

    let kind = match &error {
        GRpcStatus(status) => kind(status),
        // The driver connects lazily, so even its transport errors are about the options.
        InvalidArgs(_) | InvalidUri(_) | TransportError(_) => ErrorKind::InvalidInput,
        _ => ErrorKind::Unavailable,
    };
    let message = match kind {
        ErrorKind::Denied => "etcd denied access",
        ErrorKind::InvalidInput => "etcd cannot be used with these settings",
        _ => "etcd is unavailable",
    };
    Error::new(kind, message).with_source(Cause(error))
}

/// etcd gives one code to several causes, which its own clients also tell apart by their text.
fn kind(status: &tonic::Status) -> ErrorKind {
    match (status.code(), status.message().strip_prefix("etcdserver: ").unwrap_or_default()) {
        (Code::PermissionDenied, _) | (_, "user name is empty") => ErrorKind::Denied,
        (_, text) if text.starts_with("authentication failed") => ErrorKind::Denied,
        (_, "authentication is not enabled") => ErrorKind::InvalidInput,
        (_, "too many operations in txn request" | "request is too large") => {
            ErrorKind::InvalidInput
        }
        _ => ErrorKind::Unavailable,
    }
}

/// Whether the server turned a request down for what it held. It cannot take effect later, and a
/// part of it might be accepted.
pub(crate) fn is_refusal(error: &Error) -> bool {
    let driver = error.source().and_then(|source| source.downcast_ref::<Cause>());
    let full = matches!(driver, Some(Cause(etcd_client::Error::GRpcStatus(status)))
        if status.message().ends_with("database space exceeded"));
    full || error.kind() != ErrorKind::Unavailable
}
