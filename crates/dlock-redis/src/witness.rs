//! Asking who the primaries are.
//!
//! A primary that was replaced may not know it, so a majority of Sentinels, or of a cluster's
//! members, must name it. Any two majorities share a witness. So once a client has met the
//! successor, which starts its grace, no later question yields the old primary.

use std::sync::Arc;

use dlock_core::backend::{Host, Moment};
use dlock_core::{Error, ErrorKind, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, FromRedisValue, Pipeline};

use crate::connection::{Context, dial};
use crate::error;
use crate::wire::Wire;

pub(crate) struct Witness {
    pub host: Host,
    info: ConnectionInfo,
    context: Arc<Context>,
    wire: Wire<MultiplexedConnection>,
}

impl Witness {
    pub(crate) fn new(context: &Arc<Context>, host: Host, info: ConnectionInfo) -> Arc<Self> {
        let wire = Wire::new(info.addr().to_string());
        Arc::new(Self { host, info, context: context.clone(), wire })
    }

    pub(crate) async fn ask<T: FromRedisValue>(&self, question: &Pipeline) -> Result<T> {
        let asking = |mut connection: MultiplexedConnection| async move {
            let answer = question.query_async(&mut connection).await;
            answer.map_err(|error| error::from_driver(self.info.addr(), error))
        };
        let open = || {
            let info = self.info.clone();
            async move { dial(&info, AsyncConnectionConfig::new()).await }
        };
        self.wire.run(&self.context, open, asking).await
    }

    pub(crate) fn is_at(&self, info: &ConnectionInfo) -> bool {
        self.info.addr() == info.addr()
    }

    pub(crate) fn close(&self) {
        self.wire.close();
    }
}

/// What one witness says.
pub(crate) struct Testimony<T> {
    /// The part that a majority must agree on.
    pub primaries: Vec<Host>,
    /// How many witnesses it knows of, itself included.
    pub witnesses: usize,
    pub detail: T,
}

/// When a majority vouched for something.
#[derive(Clone, Copy)]
pub(crate) struct Proof {
    /// It was true at some time after this.
    pub asked: Moment,
    /// It is reused until then. That counts from the answer, or a slow link would allow no reuse.
    stale: Moment,
}

impl Proof {
    pub(crate) fn is_fresh(self) -> bool {
        Moment::now() < self.stale
    }
}

/// Asks all at once, and gives the first testimony that a majority shares.
pub(crate) async fn agree<T, F>(
    context: &Context,
    whom: &str,
    questions: impl Iterator<Item = F>,
) -> Result<(Testimony<T>, Proof)>
where
    F: Future<Output = Result<Testimony<T>>> + Send + 'static,
    T: Send + 'static,
{
    let asked = Moment::now();
    let mut pending: FuturesUnordered<_> = questions.collect();
    let listed = pending.len();
    let (mut heard, mut known, mut failure) = (Vec::new(), listed, None::<Error>);
    while let Some(answer) = pending.next().await {
        match answer {
            Ok(testimony) => {
                heard.push(testimony.primaries.clone());
                let votes = heard.iter().filter(|other| **other == testimony.primaries).count();
                known = listed.max(testimony.witnesses);
                if votes > known / 2 {
                    context.finish_later(pending.map(drop).collect());
                    return Ok((
                        testimony,
                        Proof { asked, stale: Moment::now() + context.freshness() },
                    ));
                }
            }
            Err(error) => {
                failure =
                    failure.filter(|first| first.kind() != ErrorKind::Unavailable).or(Some(error))
            }
        }
    }
    let summary = format!(
        "no majority of the {known} {whom} agrees on the primary ({} answered)",
        heard.len()
    );
    Err(match failure {
        Some(error) if heard.is_empty() => Error::new(error.kind(), summary).with_source(error),
        Some(error) => Error::unavailable(summary).with_source(error),
        None if listed <= known / 2 => Error::unavailable(format!("{summary}: list them all")),
        None => Error::unavailable(summary),
    })
}
