//! The URL and the builder.

use std::fmt;

use dlock_core::backend::{Connector, Notifier, Settings, Url, async_trait};
use dlock_core::{Builder, Error, Locks, Result};
use etcd_client::ConnectOptions;

use crate::EtcdBackend;

/// Connects to `etcd://user:password@host:port,host:port`.
///
/// The parameters are `ttl`, `prefix`, `label`, `tls`, `tls_ca`, `tls_cert` and `tls_key`.
///
/// # Cancel safety
///
/// Safe to drop: no claim exists yet.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Options>::from_url(url)?.connect().await
}

/// Starts a client from [`Options`], or from endpoints and the driver's options.
///
/// ```no_run
/// # async fn example() -> dlock_etcd::Result<()> {
/// use dlock_etcd::etcd_client::ConnectOptions;
///
/// let driver = ConnectOptions::new().with_user("billing", "password");
/// let locks = dlock_etcd::builder((["etcd1:2379", "etcd2:2379"], driver)).connect().await?;
/// # Ok(()) }
/// ```
pub fn builder(options: impl Into<Options>) -> Builder<Options> {
    Builder::new(options.into())
}

/// The members of one cluster, and how to reach them.
#[derive(Clone)]
pub struct Options {
    pub(crate) endpoints: Vec<String>,
    pub(crate) driver: ConnectOptions,
}

impl Options {
    /// Takes what [`etcd_client::Client::connect`] takes. Requiring a leader and refreshing the
    /// auth token are always on.
    pub fn new(endpoints: impl IntoIterator<Item: Into<String>>, driver: ConnectOptions) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            driver: driver.with_require_leader(true).with_auto_token_refresh(true),
        }
    }
}

impl<E: IntoIterator<Item: Into<String>>> From<(E, ConnectOptions)> for Options {
    fn from((endpoints, driver): (E, ConnectOptions)) -> Self {
        Self::new(endpoints, driver)
    }
}

/// Leaves out the driver's options, which would show the password.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("members", &self.endpoints.len()).finish_non_exhaustive()
    }
}

#[async_trait]
impl Connector for Options {
    type Backend = EtcdBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&["etcd"])?;
        if !url.path().is_empty() {
            return Err(Error::invalid("an etcd URL has no path: use the parameter prefix"));
        }
        let driver = match (url.username(), url.password()) {
            (Some(user), Some(password)) => ConnectOptions::new().with_user(user, password),
            (None, None) => ConnectOptions::new(),
            _ => return Err(Error::invalid("an etcd URL has a user and a password, or neither")),
        };
        Ok(Self::new(url.hosts(2379)?.iter().map(ToString::to_string), secure(driver, url)?))
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<EtcdBackend> {
        // The driver would ignore these credentials, and errors would show them.
        if self.endpoints.iter().any(|endpoint| endpoint.contains('@')) {
            return Err(Error::invalid("credentials go in ConnectOptions, not in an endpoint"));
        }
        EtcdBackend::connect(self, settings, notifier).await
    }
}

#[cfg(feature = "tls")]
fn secure(driver: ConnectOptions, url: &mut Url) -> Result<ConnectOptions> {
    use etcd_client::{Certificate, Identity, TlsOptions};

    let Some(files) = dlock_core::backend::Tls::from_url(url, false)? else { return Ok(driver) };
    let mut tls = match files.ca {
        Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some(identity) = files.identity {
        tls = tls.identity(Identity::from_pem(identity.cert, identity.key));
    }
    Ok(driver.with_tls(tls))
}

#[cfg(not(feature = "tls"))]
fn secure(driver: ConnectOptions, url: &mut Url) -> Result<ConnectOptions> {
    url.refuse_tls(false).map(|()| driver)
}
