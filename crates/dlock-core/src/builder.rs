//! The settings that every backend takes, and how a client is made.

use std::{sync::Arc, time::Duration};

use crate::backend::{Connector, Url};
use crate::engine::{Client, Notifier, within};
use crate::{Error, Locks, Result, limits};

/// The settings that every backend takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The lease to ask for.
    pub ttl: Duration,
    /// What goes before every name on the server. With `None`, the backend's default.
    pub prefix: Option<String>,
    label: String,
}

impl Settings {
    /// How long connecting may take.
    pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
    /// The shortest lease.
    const MIN_TTL: Duration = Duration::from_millis(100);
    /// The longest lease.
    pub(crate) const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

    fn check(&self) -> Result<()> {
        if !(Self::MIN_TTL..=Self::MAX_TTL).contains(&self.ttl) {
            return Err(Error::invalid(format!("ttl is from 100ms to 24h, not {:?}", self.ttl)));
        }
        limits::check_prefix(self.prefix.as_deref().unwrap_or_default())?;
        limits::check_label(&self.label)
    }
}

/// Makes a client from typed options. Each backend has a function that returns one.
///
/// ```
/// # #[tokio::main] async fn main() -> dlock_core::Result<()> {
/// use dlock_core::{Builder, memory::Memory};
/// use std::time::Duration;
///
/// let locks = Builder::new(Memory::new()).ttl(Duration::from_secs(5)).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder<C> {
    connector: C,
    settings: Settings,
}

impl<C> Builder<C> {
    /// Starts from the default settings.
    pub fn new(connector: C) -> Self {
        let ttl = Duration::from_secs(10);
        Self { connector, settings: Settings { ttl, prefix: None, label: String::new() } }
    }

    /// Sets the lease, from 100 ms to 24 h. The default is 10 s. A dead holder blocks others for
    /// about this long, and an outage of a quarter of it costs nothing.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// Sets what goes before every name on the server, at most 255 bytes. Clients share locks only
    /// if they agree on it.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = Some(prefix.into());
        self
    }

    /// Sets the text that observers see beside this client's claims, at most 1,024 bytes.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into();
        self
    }

    /// Changes or wraps the backend's own options.
    pub fn map<D>(self, change: impl FnOnce(C) -> D) -> Builder<D> {
        Builder { connector: change(self.connector), settings: self.settings }
    }
}

impl<C: Connector> Builder<C> {
    /// Starts from a URL, which may set `ttl`, `prefix`, `label` and the backend's own parameters.
    pub fn from_url(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)?;
        let ttl = url.take_duration("ttl")?;
        let (prefix, label) = (url.take("prefix"), url.take("label").unwrap_or_default());
        let Self { connector, settings } = Self::new(C::from_url(&mut url)?);
        url.finish()?;
        let settings = Settings { ttl: ttl.unwrap_or(settings.ttl), prefix, label };
        Ok(Self { connector, settings })
    }

    /// Reaches the server, or fails within 5 s. The client's background task runs on the current
    /// runtime, which needs its timer.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop: no claim exists yet.
    pub async fn connect(self) -> Result<Locks> {
        let Self { connector, settings } = self;
        settings.check()?;
        let (notifier, inbox) = Notifier::new();
        let connecting = connector.connect(&settings, notifier.clone());
        let backend = Arc::new(within(Settings::CONNECT_TIMEOUT, connecting).await?);
        Ok(Locks::new(Client::start(backend, settings.label, notifier, inbox)))
    }
}
