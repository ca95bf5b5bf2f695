//! Where the server is: the URL and the builder.

use std::fmt;

use dlock_core::backend::{Connector, Notifier, Settings, Url, async_trait};
use dlock_core::{Builder, Error, Locks, Result};
use sqlx::mysql::{MySqlConnectOptions, MySqlPool, MySqlSslMode};

use crate::MySqlBackend;
use crate::connection::address;

/// Connects to `mysql://user:password@host:port/database`. With several hosts, it uses the one that
/// is not read-only. It creates [the tables](crate::SCHEMA) if they are missing.
///
/// # Cancel safety
///
/// Safe to drop.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Options>::from_url(url)?.connect().await
}

/// Starts from sqlx's options, or from those of a pool.
///
/// ```no_run
/// # async fn example(pool: &sqlx::MySqlPool) -> dlock_mysql::Result<()> {
/// let locks = dlock_mysql::builder(pool).label("billing").connect().await?;
/// # Ok(()) }
/// ```
pub fn builder(options: impl Into<Options>) -> Builder<Options> {
    Builder::new(options.into())
}

/// How to reach MySQL or MariaDB.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) hosts: Vec<MySqlConnectOptions>,
    pub(crate) allow_lost_writes: bool,
}

impl Options {
    /// Adds a replica that may be promoted. It is reached in the same way as the first host.
    pub fn replica(mut self, host: &str, port: u16) -> Self {
        self.hosts.push(self.hosts[0].clone().host(host).port(port));
        self
    }

    /// Accepts a server whose settings let a crash or a failover lose a commit, and with it a held
    /// lock. The default is `false`.
    pub fn allow_lost_writes(mut self, allow: bool) -> Self {
        self.allow_lost_writes = allow;
        self
    }
}

impl From<MySqlConnectOptions> for Options {
    fn from(options: MySqlConnectOptions) -> Self {
        Self { hosts: vec![options], allow_lost_writes: false }
    }
}

/// Takes only the pool's options: a renewal must never wait for one of its connections.
impl From<&MySqlPool> for Options {
    fn from(pool: &MySqlPool) -> Self {
        MySqlConnectOptions::clone(&pool.connect_options()).into()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("hosts", &self.hosts.iter().map(address).collect::<Vec<_>>())
            .field("allow_lost_writes", &self.allow_lost_writes)
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl Connector for Options {
    type Backend = MySqlBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&["mysql", "mariadb"])?;
        let mut options = MySqlConnectOptions::new().ssl_mode(MySqlSslMode::Disabled);
        if let Some(username) = url.username() {
            options = options.username(username);
        }
        if let Some(password) = url.password().filter(|password| !password.is_empty()) {
            options = options.password(password);
        }
        let options = with_tls(options.database(url.path()), url)?;
        let hosts = url.hosts(3306)?.into_iter();
        Ok(Self {
            hosts: hosts.map(|host| options.clone().host(&host.name).port(host.port)).collect(),
            allow_lost_writes: url.take_bool("allow_lost_writes")?.unwrap_or(false),
        })
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<MySqlBackend> {
        if self.hosts[0].get_database().is_none_or(str::is_empty) {
            return Err(Error::invalid("no database is named, as in mysql://user@host/database"));
        }
        // sqlx prefers the socket, so each replica would be the first host again.
        if self.hosts.len() > 1 && self.hosts[0].get_socket().is_some() {
            return Err(Error::invalid("replicas need TCP, but the options name a Unix socket"));
        }
        MySqlBackend::connect(self, settings, notifier).await
    }
}

#[cfg(feature = "tls")]
fn with_tls(mut options: MySqlConnectOptions, url: &mut Url) -> Result<MySqlConnectOptions> {
    let Some(tls) = dlock_core::backend::Tls::from_url(url, false)? else { return Ok(options) };
    if let Some(ca) = tls.ca {
        options = options.ssl_ca_from_pem(ca.into_bytes());
    }
    if let Some(client) = tls.identity {
        options = options.ssl_client_cert_from_pem(client.cert).ssl_client_key_from_pem(client.key);
    }
    Ok(options.ssl_mode(MySqlSslMode::VerifyIdentity))
}

#[cfg(not(feature = "tls"))]
fn with_tls(options: MySqlConnectOptions, url: &mut Url) -> Result<MySqlConnectOptions> {
    url.refuse_tls(false).map(|()| options)
}
