//! Seeing and revoking the claims of others.

use futures_util::{Stream, TryStreamExt, stream};

use crate::{Entry, Error, ErrorKind, Listing, Locks, Result, limits};

impl Locks {
    /// Who holds a lock, and then who waits for it, in order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
    /// # let locks = dlock_core::memory::connect("memory://").await?;
    /// let guard = locks.mutex("report").lock().await?;
    /// assert_eq!(locks.status("report").await?[0].token, Some(guard.token()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: it changes nothing.
    pub async fn status(&self, name: impl AsRef<str>) -> Result<Vec<Entry>> {
        self.scope.client.inspect(name.as_ref()).await
    }

    /// Streams the locks in use whose names start with `prefix`, in no set order.
    ///
    /// It reads a page at a time, so it is no snapshot: a lock that comes or goes meanwhile may be
    /// left out, and on Redis a lock may show twice.
    pub fn list(&self, prefix: &str) -> impl Stream<Item = Result<Listing>> + Send + Unpin + use<> {
        let start = (self.scope.client.clone(), prefix.to_owned(), Some(None::<String>));
        let pages = stream::try_unfold(start, |(client, prefix, cursor)| async move {
            let Some(cursor) = cursor else { return Ok::<_, Error>(None) };
            limits::check_prefix(&prefix)?;
            let page = client.ask(|backend| backend.list(&prefix, cursor.as_deref())).await?;
            let locks = page.locks.into_iter().filter(|lock| !lock.entries.is_empty());
            Ok(Some((stream::iter(locks.map(Ok)), (client, prefix, page.next.map(Some)))))
        });
        Box::pin(pages.try_flatten())
    }

    /// Asks a lock's holders to stop, and returns them.
    ///
    /// Each learns at its next renewal, within T/4. The next waiter gets in only when they have
    /// released or their leases have ended, so exclusion holds.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if a holder is not a dlock client, since it cannot be told.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, some holders may have been asked and others not.
    pub async fn revoke(&self, name: impl AsRef<str>) -> Result<Vec<Entry>> {
        self.remove_holders(name.as_ref(), false).await
    }

    /// Deletes a lock's holders at once, and returns them.
    ///
    /// **This breaks exclusion.** A holder that is alive goes on working until its next renewal,
    /// beside its successor. Only the fencing token protects the resource then.
    ///
    /// # Cancel safety
    ///
    /// As for [`revoke`](Self::revoke).
    pub async fn force_revoke(&self, name: impl AsRef<str>) -> Result<Vec<Entry>> {
        self.remove_holders(name.as_ref(), true).await
    }

    async fn remove_holders(&self, name: &str, force: bool) -> Result<Vec<Entry>> {
        let mut holders = self.status(name).await?;
        holders.retain(|entry| entry.held);
        if !force && holders.iter().any(|entry| entry.holder.is_none()) {
            let message =
                "the holder is not a dlock client and cannot be told: only force frees it";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        for entry in &holders {
            self.scope.client.ask(|backend| backend.revoke(name, entry, force)).await?;
        }
        Ok(holders)
    }
}
