//! URLs and typed options.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, time::Duration};

use dlock_core::backend::{Connector, Forgetful, Host, Notifier, Settings, Url, async_trait};
use dlock_core::{Builder, Error, Locks, Result};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use crate::RedisBackend;

pub(crate) const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// Connects to the servers that a URL names. See [`Options`] for its forms.
///
/// # Cancel safety
///
/// Safe to drop.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Options>::from_url(url)?.connect().await
}

/// Starts a client from [`Options`], a [`redis::Client`] or a [`redis::ConnectionInfo`].
///
/// ```no_run
/// # async fn example(client: redis::Client) -> dlock_redis::Result<()> {
/// let locks = dlock_redis::builder(client).label("billing").connect().await?;
/// # Ok(()) }
/// ```
pub fn builder(options: impl Into<Options>) -> Builder<Options> {
    Builder::new(options.into())
}

/// Where the servers are, and how to treat them.
///
/// | URL | Set-up |
/// |---|---|
/// | `redis://user:password@host:6379/0` | one server, or a primary with replicas |
/// | `redis+sentinel://h1,h2,h3/service/0` | every Sentinel of a service |
/// | `redis+cluster://h1,h2` | some members of a cluster |
/// | `redlock://h1,h2,h3/0` | three or more independent servers |
///
/// The user, password, ports and database are optional. `rediss` in place of `redis` asks for TLS,
/// as do the parameters `tls`, `tls_ca`, `tls_cert` and `tls_key`. The other parameters are `ttl`,
/// `prefix`, `label`, and those named at the methods below.
///
/// Options that are made from a [`redis::Client`] take over its address, credentials, database and
/// TLS settings. With several servers, all but the address apply to each.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) info: ConnectionInfo,
    pub(crate) topology: Topology,
    pub(crate) forgetful: Forgetful,
    pub(crate) replicas: Option<usize>,
    pub(crate) nat: BTreeMap<Host, Host>,
    pub(crate) sentinel_login: RedisConnectionInfo,
    pub(crate) wake_redisson: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Topology {
    Direct,
    Sentinel(Vec<Host>, String),
    Cluster(Vec<Host>),
    RedLock(Vec<Host>),
}

impl Options {
    /// Uses the primary that these Sentinels name for `service`. List them all.
    pub fn sentinel(self, sentinels: impl IntoIterator<Item = Host>, service: &str) -> Self {
        let topology = Topology::Sentinel(sentinels.into_iter().collect(), service.into());
        Self { topology, ..self }
    }

    /// Uses the cluster that these servers belong to.
    pub fn cluster(self, members: impl IntoIterator<Item = Host>) -> Self {
        Self { topology: Topology::Cluster(members.into_iter().collect()), ..self }
    }

    /// Uses a majority of these independent servers. Every client must list the same ones.
    pub fn redlock(self, servers: impl IntoIterator<Item = Host>) -> Self {
        Self { topology: Topology::RedLock(servers.into_iter().collect()), ..self }
    }

    /// `restart_grace`: see [`Forgetful::restart_grace`].
    pub fn restart_grace(mut self, grace: Duration) -> Self {
        self.forgetful.restart_grace = grace;
        self
    }

    /// `allow_eviction`: see [`Forgetful::allow_eviction`].
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.forgetful.allow_eviction = allow;
        self
    }

    /// `replicas`: how many replicas must confirm that a `redis://` server is still their primary.
    /// The default is the most that it has had. It is safe only if it covers every replica that
    /// may be promoted.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// `nat=ANNOUNCED=DIALLED,...`: dials another address in place of one that Sentinel or Cluster
    /// announces.
    pub fn nat(mut self, announced: Host, dialled: Host) -> Self {
        self.nat.insert(announced, dialled);
        self
    }

    /// `sentinel_username` and `sentinel_password`: the credentials for the Sentinels themselves.
    pub fn sentinel_login(self, username: Option<&str>, password: &str) -> Self {
        Self { sentinel_login: login(username, Some(password)), ..self }
    }

    /// `wake_redisson`: tells Redisson's waiters when a lock is freed, at the cost of one more
    /// command. The default is `false`. Redisson is kept out of a held lock either way.
    pub fn wake_redisson(self, wake_redisson: bool) -> Self {
        Self { wake_redisson, ..self }
    }

    fn check(&self) -> Result<()> {
        let refuse = |wrong, why| if wrong { Err(Error::invalid(why)) } else { Ok(()) };
        let (hosts, announces) = match &self.topology {
            Topology::Direct => {
                return refuse(!self.nat.is_empty(), "nat is for Sentinel and Cluster");
            }
            Topology::Sentinel(hosts, service) => {
                refuse(service.is_empty(), "name the service: redis+sentinel://HOSTS/SERVICE")?;
                (hosts, true)
            }
            Topology::Cluster(hosts) => {
                refuse(self.info.redis_settings().db() != 0, "a cluster has only database 0")?;
                (hosts, true)
            }
            Topology::RedLock(hosts) => {
                refuse(hosts.len() < 3, "RedLock needs at least 3 servers")?;
                (hosts, false)
            }
        };
        refuse(!announces && !self.nat.is_empty(), "nat is for Sentinel and Cluster")?;
        refuse(self.replicas.is_some(), "replicas is only for redis://")?;
        refuse(hosts.is_empty(), "no server is listed")?;
        refuse(BTreeSet::from_iter(hosts).len() < hosts.len(), "the same server is listed twice")
    }
}

impl From<ConnectionInfo> for Options {
    fn from(info: ConnectionInfo) -> Self {
        Self {
            info,
            topology: Topology::Direct,
            forgetful: Forgetful::default(),
            replicas: None,
            nat: BTreeMap::new(),
            sentinel_login: RedisConnectionInfo::default(),
            wake_redisson: false,
        }
    }
}

impl From<redis::Client> for Options {
    fn from(client: redis::Client) -> Self {
        client.get_connection_info().clone().into()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("address", &self.info.addr().to_string())
            .field("topology", &self.topology)
            .field("forgetful", &self.forgetful)
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl Connector for Options {
    type Backend = RedisBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&[
            "redis",
            "rediss",
            "redis+sentinel",
            "rediss+sentinel",
            "redis+cluster",
            "rediss+cluster",
            "redlock",
        ])?;
        let (scheme, path) = (url.scheme().replace("rediss", "redis"), url.path().to_owned());
        let hosts = url.hosts(if scheme == "redis+sentinel" { SENTINEL_PORT } else { PORT })?;
        let info = address(url, &hosts[0])?;
        let mut sentinel_login = RedisConnectionInfo::default();
        let (topology, database) = match &*scheme {
            "redis+sentinel" => {
                let (name, password) =
                    (url.take("sentinel_username"), url.take("sentinel_password"));
                sentinel_login = login(name.as_deref(), password.as_deref());
                let (service, database) = path.split_once('/').unwrap_or((&path, ""));
                (Topology::Sentinel(hosts, service.into()), database)
            }
            "redis+cluster" => (Topology::Cluster(hosts), &*path),
            "redlock" => (Topology::RedLock(hosts), &*path),
            _ if hosts.len() == 1 => (Topology::Direct, &*path),
            _ => {
                return Err(Error::invalid(
                    "redis:// takes one host: for several, use redis+sentinel://, redis+cluster:// \
                     or redlock://",
                ));
            }
        };
        let database = if database.is_empty() { 0 } else { number("the database", database)? };
        let login = login(url.username(), url.password()).set_db(database.into());
        Ok(Self {
            info: info.set_redis_settings(login),
            topology,
            forgetful: Forgetful::from_url(url)?,
            replicas: url
                .take("replicas")
                .map(|n| number("replicas", &n))
                .transpose()?
                .map(Into::into),
            nat: url
                .take("nat")
                .unwrap_or_default()
                .split_terminator(',')
                .map(pair)
                .collect::<Result<_>>()?,
            sentinel_login,
            wake_redisson: url.take_bool("wake_redisson")?.unwrap_or(false),
        })
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<RedisBackend> {
        self.check()?;
        self.forgetful.check_ttl(settings.ttl)?;
        RedisBackend::connect(self, settings, notifier).await
    }
}

fn login(username: Option<&str>, password: Option<&str>) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default();
    if let Some(username) = username {
        // Without a password the driver does not log in, and would act as the default user.
        login = login.set_username(username).set_password("");
    }
    match password {
        Some(password) if !password.is_empty() => login.set_password(password),
        _ => login,
    }
}

fn number(what: &str, text: &str) -> Result<u16> {
    text.parse().map_err(|_| Error::invalid(format!("{what} is a number from 0 to 65535")))
}

fn pair(text: &str) -> Result<(Host, Host)> {
    let (announced, dialled) = (text.split_once('='))
        .ok_or_else(|| Error::invalid("nat is a list of ANNOUNCED_HOST:PORT=HOST:PORT"))?;
    Ok((Host::parse(announced, PORT)?, Host::parse(dialled, PORT)?))
}

/// The driver's options for this host, with the URL's TLS settings.
fn address(url: &mut Url, host: &Host) -> Result<ConnectionInfo> {
    let unusable =
        |error| Error::invalid("the driver refuses the URL's settings").with_source(error);
    let by_scheme = url.scheme().starts_with("rediss");
    let (host, port) = (host.name.clone(), host.port);
    #[cfg(not(feature = "tls"))]
    url.refuse_tls(by_scheme)?;
    #[cfg(feature = "tls")]
    if let Some(tls) = dlock_core::backend::Tls::from_url(url, by_scheme)? {
        let certificates = redis::TlsCertificates {
            root_cert: tls.ca.map(Into::into),
            client_tls: tls.identity.map(|identity| redis::ClientTlsConfig {
                client_cert: identity.cert.into(),
                client_key: identity.key.into(),
            }),
        };
        let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
        let client = redis::Client::build_with_tls(address, certificates).map_err(unusable)?;
        return Ok(client.get_connection_info().clone());
    }
    ConnectionAddr::Tcp(host, port).into_connection_info().map_err(unusable)
}
