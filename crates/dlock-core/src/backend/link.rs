//! A connection that is replaced when it cannot be trusted.

use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use crate::{ErrorKind, Result, locked};

/// A shared connection that is opened on demand, and discarded when a call on it is dropped or
/// fails with [`ErrorKind::Unavailable`].
#[derive(Debug)]
pub struct Link<C>(Mutex<Arc<OnceCell<C>>>);

impl<C> Default for Link<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: Clone> Link<C> {
    /// Runs `work` on the connection, after awaiting `open` if there is none.
    ///
    /// # Cancel safety
    ///
    /// Dropping it discards the connection, or abandons the attempt to open one.
    pub async fn run<T, W>(
        &self,
        open: impl Future<Output = Result<C>>,
        work: impl FnOnce(C) -> W,
    ) -> Result<T>
    where
        W: Future<Output = Result<T>>,
    {
        let cell = locked(&self.0).clone();
        let mut call = Call { link: self, cell: &cell, sound: false };
        let connection = cell.get_or_try_init(|| open).await?;
        let result = work(connection.clone()).await;
        call.sound = !matches!(&result, Err(error) if error.kind() == ErrorKind::Unavailable);
        result
    }

    /// Discards the connection, and returns it if there was one.
    pub fn take(&self) -> Option<C> {
        std::mem::take(&mut *locked(&self.0)).get().cloned()
    }
}

struct Call<'a, C> {
    link: &'a Link<C>,
    cell: &'a Arc<OnceCell<C>>,
    sound: bool,
}

impl<C> Drop for Call<'_, C> {
    fn drop(&mut self) {
        if !self.sound {
            let mut current = locked(&self.link.0);
            // Another call may have replaced the connection already.
            if Arc::ptr_eq(&current, self.cell) && current.initialized() {
                *current = Arc::default();
            }
        }
    }
}
