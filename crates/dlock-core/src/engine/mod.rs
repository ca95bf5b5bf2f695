//! The one mechanism under every primitive.
//!
//! A call ([`Contender`]) makes a claim and hands its [`life`] to the client's background task
//! ([`driver`]), which owns all I/O. The two meet only in the claim's [`View`], so dropping a call
//! never drops a request half-way.

mod client;
mod contender;
mod driver;
mod hold;
mod life;
mod notifier;
mod outbox;
mod rules;
mod telemetry;
mod view;

use std::time::Duration;

pub(crate) use self::client::Client;
pub(crate) use self::contender::Contender;
pub(crate) use self::hold::{Hold, Scope};
pub use self::notifier::Notifier;
pub(crate) use self::view::View;
use crate::{Error, Result};

/// Gives a call to a server a time limit, after which the server counts as unavailable.
///
/// # Cancel safety
///
/// That of the call, which is also dropped at the limit.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

fn no_answer(limit: Duration) -> Error {
    Error::unavailable(format!("the server did not answer within {limit:.0?}"))
}
