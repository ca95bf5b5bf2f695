//! Leader election.

use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::time::sleep;

use crate::engine::Contender;
use crate::{ErrorKind, FencingToken, Guard, Mode, Result};

/// A choice of one leader among candidates, in order of arrival.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// # let locks = dlock_core::memory::connect("memory://").await?;
/// let election = locks.election("scheduler");
/// let term = election.campaign("node-1:8080").await?;
/// assert_eq!(election.leader().await?.unwrap().value, "node-1:8080");
/// term.unlock().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Election(Contender);

/// Who led when the server was asked. Only the leader's own guard says whether it still does.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Leader {
    /// The value that it campaigned with.
    pub value: String,
    /// The token of its term.
    pub token: FencingToken,
}

impl Election {
    pub(crate) fn new(contender: Contender) -> Self {
        Self(contender)
    }

    /// Waits to become the leader, through any outage. Others see `value`, of at most 1,024 bytes.
    /// The leader resigns by releasing the guard.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: the candidate is withdrawn in the background.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Guard> {
        let candidate = self.0.labelled(value.as_ref())?;
        loop {
            match candidate.wait(Mode::Exclusive).await {
                // Each such wait has lasted T, so this does not spin.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(name = ?self.0.name, %error, "campaigning through an outage");
                }
                result => return result,
            }
        }
    }

    /// Reads who leads, without joining.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: it changes nothing.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let first = self.0.scope.client.inspect(&self.0.name).await?.into_iter().next();
        Ok(first
            .filter(|entry| entry.held && entry.mode == Mode::Exclusive)
            .and_then(|entry| Some(Leader { value: entry.holder?.label, token: entry.token? })))
    }

    /// Streams who leads: now, and after each change, with `None` while nobody does.
    ///
    /// It asks every T/20, or every second if that is sooner, so it can miss a shorter term. An
    /// outage gives one error, and the stream goes on. Any other error ends it.
    pub fn observe(&self) -> impl Stream<Item = Result<Option<Leader>>> + Send + Unpin + use<> {
        let pause = (self.0.scope.client.profile.ttl / 20).min(Duration::from_secs(1));
        let start: (_, Option<Result<Option<Leader>, ErrorKind>>) = (self.clone(), None);
        Box::pin(stream::unfold(start, move |(election, last)| async move {
            loop {
                match last {
                    None => {}
                    Some(Ok(_) | Err(ErrorKind::Unavailable)) => sleep(pause).await,
                    Some(Err(_)) => return None,
                }
                let news = election.leader().await;
                let seen = Some(news.clone().map_err(|error| error.kind()));
                if seen != last {
                    return Some((news, (election, seen)));
                }
            }
        }))
    }
}
