//! A multiplexed connection that is replaced when it fails or falls silent.
//!
//! Unlike the core's `Link`, it outlives a dropped call, which cannot put it out of step. Opening
//! takes several round trips, and on a slow link would never end if each call started it afresh.

use std::sync::Mutex;
use std::time::Duration;

use dlock_core::backend::locked;
use dlock_core::{ErrorKind, Result};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use tokio::time::{Instant, timeout};

use crate::connection::Context;
use crate::error;

type Attempt<C> = Shared<BoxFuture<'static, Result<C>>>;

pub(crate) struct Wire<C> {
    pub address: String,
    attempt: Mutex<Option<Attempt<C>>>,
    refused: Mutex<Option<Instant>>,
}

impl<C: Clone + Send + Sync + 'static> Wire<C> {
    pub(crate) fn new(address: String) -> Self {
        Self { address, attempt: Mutex::default(), refused: Mutex::default() }
    }

    /// Runs `work` on the connection, which `open` makes if there is none.
    pub(crate) async fn run<T, O, W>(
        &self,
        context: &Context,
        open: impl FnOnce() -> O,
        work: impl FnOnce(C) -> W,
    ) -> Result<T>
    where
        O: Future<Output = Result<C>> + Send + 'static,
        W: Future<Output = Result<T>>,
    {
        let start = || {
            let (opening, address) =
                (timeout(context.time_to_open(), open()), self.address.clone());
            opening
                .map(|opened| opened.unwrap_or_else(|_| Err(error::silent(address))))
                .boxed()
                .shared()
        };
        let attempt = locked(&self.attempt).get_or_insert_with(start).clone();
        let connection = attempt.clone().await.inspect_err(|_| {
            self.discard(&attempt);
            *locked(&self.refused) = Some(Instant::now());
        })?;
        let silent_from = Some(Instant::now() + context.patience() / 2);
        let mut call = Call { wire: self, attempt: &attempt, silent_from };
        let result = work(connection).await;
        call.silent_from = None;
        if matches!(&result, Err(error) if error.kind() == ErrorKind::Unavailable) {
            self.discard(&attempt);
        }
        result
    }

    /// Whether opening failed within this time, and has not been tried since.
    pub(crate) fn was_refused_within(&self, time: Duration) -> bool {
        locked(&self.refused).is_some_and(|at| at.elapsed() < time)
            && locked(&self.attempt).is_none()
    }

    pub(crate) fn close(&self) {
        locked(&self.attempt).take();
    }
}

impl<C> Wire<C> {
    /// Another call may have replaced the connection already.
    fn discard(&self, attempt: &Attempt<C>) {
        locked(&self.attempt).take_if(|current| current.ptr_eq(attempt));
    }
}

/// A call that is dropped after it has waited long discards its connection.
struct Call<'a, C> {
    wire: &'a Wire<C>,
    attempt: &'a Attempt<C>,
    silent_from: Option<Instant>,
}

impl<C> Drop for Call<'_, C> {
    fn drop(&mut self) {
        if self.silent_from.is_some_and(|from| from <= Instant::now()) {
            self.wire.discard(self.attempt);
        }
    }
}
