//! The kit's spans of time, and ways to wait.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, anyhow};
use dlock_core::Profile;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// What every bound on time allows for a busy machine, and for a server that rounds its timers.
pub const SLACK: Duration = Duration::from_millis(1500);

/// The lease where expiry is the subject.
pub(crate) const SHORT: Duration = Duration::from_secs(2);

/// The lease where expiry could hide a bug.
pub(crate) const LONG: Duration = Duration::from_secs(60);

/// How long to wait where time is not the subject. It is under a quarter of [`LONG`], so neither
/// expiry nor a renewal round comes to the rescue.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// How long dead claims may delay a live one: their lease, whatever the server declares that it
/// adds, and a round to notice the end.
pub(crate) fn recovery(profile: &Profile) -> Duration {
    profile.ttl + profile.overrun + profile.ttl / 4 + SLACK
}

/// Fails if `what` takes longer than `limit`.
pub(crate) async fn within<F: Future>(limit: Duration, what: &str, work: F) -> Result<F::Output> {
    timeout(limit, work).await.map_err(|_| anyhow!("waited {limit:.1?} in vain for {what}"))
}

/// Fails if `what` fails, or takes longer than [`PATIENCE`].
pub(crate) async fn soon<T, E: Into<anyhow::Error>>(
    what: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    within(PATIENCE, what, work)
        .await?
        .map_err(|error| error.into().context(format!("{what} failed")))
}

/// Asks until the answer is `Some`, for up to `limit`.
pub(crate) async fn eventually<T>(
    limit: Duration,
    what: &str,
    mut ask: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let asking = async {
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    };
    within(limit, what, asking).await?
}

/// A spawned future that is cancelled when this is dropped.
#[derive(Debug)]
pub(crate) struct Task<T>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Returns once the future, or its output, has been dropped.
    pub(crate) async fn cancel(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let joined = Pin::new(&mut self.0).poll(cx);
        joined.map(|end| end.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
