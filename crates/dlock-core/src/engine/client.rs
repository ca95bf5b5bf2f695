//! What all handles of one client share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fmt, sync::Arc};

use tokio::sync::oneshot;

use super::notifier::{Inbox, Message, random};
use super::{Notifier, driver::Driver, rules::Rules, within};
use crate::backend::{Backend, ClaimId, Settings, escape};
use crate::{Entry, Error, ErrorKind, Feature, Holder, Profile, Result, limits};

pub(crate) struct Client {
    pub profile: Profile,
    pub(super) rules: Rules,
    pub(super) holder: Arc<Holder>,
    pub(super) notifier: Notifier,
    backend: Arc<dyn Backend>,
    serial: AtomicU64,
    closed: AtomicBool,
}

impl Client {
    pub(crate) fn start(
        backend: Arc<dyn Backend>,
        label: String,
        notifier: Notifier,
        inbox: Inbox,
    ) -> Arc<Self> {
        let profile = backend.profile();
        tokio::spawn(Driver::new(backend.clone(), &profile).run(inbox));
        let mut host = escape(&gethostname::gethostname().to_string_lossy()).to_string();
        host.truncate(255);
        Arc::new(Self {
            rules: Rules::new(&profile),
            holder: Arc::new(Holder { host, pid: std::process::id(), label }),
            profile,
            notifier,
            backend,
            serial: AtomicU64::new(random() >> 1),
            closed: AtomicBool::new(false),
        })
    }

    pub(super) fn next_id(&self) -> ClaimId {
        ClaimId { client: self.notifier.client(), serial: self.serial.fetch_add(1, Relaxed) }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.closed.load(Relaxed) { Err(Error::closed()) } else { Ok(()) }
    }

    pub(crate) async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        limits::check_name(name)?;
        self.ask(|backend| backend.inspect(name)).await
    }

    /// Makes an inspection call, which may take longer than a lock's. It gets a second try, as the
    /// first may only find that an idle connection has died.
    pub(crate) async fn ask<'a, T, F>(&'a self, call: impl Fn(&'a dyn Backend) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.profile.require(Feature::Inspection)?;
        let limit = self.rules.timeout().max(Settings::CONNECT_TIMEOUT / 2);
        let attempt = || async {
            self.check_open()?;
            within(limit, call(&*self.backend)).await
        };
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => attempt().await,
            result => result,
        }
    }

    pub(crate) async fn close(&self) -> Result<()> {
        let again = self.closed.swap(true, Relaxed);
        let (done, closed) = oneshot::channel();
        self.notifier.send(Message::Close(Some(done)));
        // No answer means that the task had ended: by an earlier call, or else with its runtime.
        closed.await.unwrap_or_else(|_| if again { Ok(()) } else { Err(Error::closed()) })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.notifier.send(Message::Close(None));
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { server, ttl, .. } = &self.profile;
        f.debug_struct("Client").field("server", server).field("ttl", ttl).finish_non_exhaustive()
    }
}
