//! The one error type.

use std::{error, fmt, sync::Arc};

/// A result whose error is dlock's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] means for the caller. A busy lock is never an error.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, URL, duration or server set-up that cannot work as given.
    InvalidInput,
    /// The server cannot be reached, or cannot grant locks now. It may later.
    Unavailable,
    /// The server refused the credentials, or they lack a right.
    Denied,
    /// The lock was lost before its guard was released.
    Lost,
    /// The client was closed, or its runtime shut down.
    Closed,
    /// This backend or build cannot do what was asked.
    Unsupported,
}

/// Why a call failed. The driver's error, if any, is the [`source`](error::Error::source).
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let error = locks.mutex("").lock().await.unwrap_err();
/// assert_eq!(error.kind(), dlock_core::ErrorKind::InvalidInput);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn error::Error + Send + Sync>>,
}

impl Error {
    /// An error whose message names the cause. It must show no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), source: None }))
    }

    /// Short for [`Error::new`] with [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Short for [`Error::new`] with [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Attaches the driver's error. Its text is added to the message, so that one line of a log
    /// names the cause.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn error::Error + Send + Sync>>) -> Self {
        let (inner, source) = (Arc::make_mut(&mut self.0), source.into());
        inner.message = format!("{}: {source}", inner.message);
        inner.source = Some(source.into());
        self
    }

    /// What the error means for the caller.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
