//! Where the servers are, and how to log in.

use dlock_core::backend::{self, Host, Notifier, Settings, Url, async_trait};
use dlock_core::{Builder, Error, Locks, Result};
use zookeeper_client::{Acl, Acls, Client, Connector};

use crate::format::Root;
use crate::protocol::ZooKeeperBackend;
use crate::servers::{Digest, Servers};
use crate::sessions::Sessions;

const PORT: u16 = 2181;

/// Connects to `zk://[user:password@]host[:port],...[/chroot]`.
///
/// # Cancel safety
///
/// Safe to drop: no claim exists yet.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Options>::from_url(url)?.connect().await
}

/// Starts from typed options.
pub fn builder(options: impl Into<Options>) -> Builder<Options> {
    Builder::new(options.into())
}

/// The servers of an ensemble, and how to connect to them. `Debug` shows no secret.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> dlock_zk::Result<()> {
/// let options = dlock_zk::Options::new("zk1,zk2,zk3/site").digest("app", "password");
/// let locks = dlock_zk::builder(options).label("billing").connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    hosts: String,
    chroot: String,
    connector: Connector,
    digests: Vec<Digest>,
    acl: Vec<Acl>,
    tls: bool,
}

impl Options {
    /// Takes ZooKeeper's connect string, `host[:port],...[/chroot]`. Anyone may change the nodes.
    pub fn new(servers: &str) -> Self {
        // What may be a password is not kept, so that nothing can show it. `connect` refuses the rest.
        let servers = if servers.contains('@') { "@" } else { servers };
        let (hosts, chroot) = servers.split_once('/').unwrap_or((servers, ""));
        Self {
            hosts: hosts.into(),
            chroot: chroot.into(),
            connector: Client::connector(),
            digests: Vec::new(),
            acl: Acls::anyone_all().to_vec(),
            tls: false,
        }
    }

    /// Logs in with the `digest` scheme, and keeps new nodes to their creator.
    pub fn digest(mut self, user: &str, password: &str) -> Self {
        self.digests.push(Digest(format!("{user}:{password}")));
        self.acl(&Acls::creator_all())
    }

    /// Sets the ACL of new nodes. Every client of a lock needs all rights but `ADMIN` on them.
    pub fn acl(mut self, acl: &[Acl]) -> Self {
        self.acl = acl.to_vec();
        self
    }

    /// Speaks TLS to every server.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: zookeeper_client::TlsOptions) -> Self {
        self.connector = self.connector.with_tls(tls);
        self.tls = true;
        self
    }
}

/// A connect string, the driver's options, and the ACL of new nodes that goes with their credentials.
///
/// dlock sets the timeouts, and needs a session of its own, so the connector must name none. For
/// TLS, call `Options::tls` as well. For a password, prefer [`Options::digest`]: a server with TLS
/// sometimes drops a new connection whose connector has credentials.
impl From<(&str, Connector, Acls<'_>)> for Options {
    fn from((servers, connector, acl): (&str, Connector, Acls<'_>)) -> Self {
        Self { connector, ..Self::new(servers) }.acl(&acl)
    }
}

#[async_trait]
impl backend::Connector for Options {
    type Backend = ZooKeeperBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&["zk", "zookeeper"])?;
        let hosts: Vec<_> = url.hosts(PORT)?.iter().map(Host::to_string).collect();
        let options = Self::new(&format!("{}/{}", hosts.join(","), url.path()));
        let options = match (url.username(), url.password()) {
            (Some(user), Some(password)) => options.digest(user, password),
            (None, None) => options,
            _ => return Err(Error::invalid("a user and a password go together")),
        };
        with_tls(options, url)
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<ZooKeeperBackend> {
        if self.hosts == "@" {
            return Err(Error::invalid("a connect string has no @: use Options::digest to log in"));
        }
        let root = Root::new(&self.chroot, settings.prefix.as_deref())?;
        let hosts = self.hosts.split(',').map(|host| Host::parse(host, PORT));
        let hosts = hosts.collect::<Result<_>>()?;
        let servers =
            Servers::new(hosts, self.tls, self.connector, self.digests, notifier.client());
        let sessions = Sessions::start(servers, settings.ttl, root, self.acl, notifier).await?;
        Ok(ZooKeeperBackend { server: format!("ZooKeeper at {}", self.hosts), sessions })
    }
}

#[cfg(not(feature = "tls"))]
fn with_tls(options: Options, url: &mut Url) -> Result<Options> {
    url.refuse_tls(false).map(|()| options)
}

#[cfg(feature = "tls")]
fn with_tls(options: Options, url: &mut Url) -> Result<Options> {
    let Some(asked) = backend::Tls::from_url(url, false)? else { return Ok(options) };
    // The driver takes authorities only as PEM, and knows none by itself.
    let ca = asked.ca.unwrap_or_else(|| {
        let system = rustls_native_certs::load_native_certs().certs.into_iter();
        system.map(|cert| pem::Pem::new("CERTIFICATE", cert.to_vec()).to_string()).collect()
    });
    let mut tls = (zookeeper_client::TlsOptions::new().with_pem_ca(&ca))
        .map_err(|error| Error::invalid("no usable authority: set tls_ca").with_source(error))?;
    if let Some(identity) = asked.identity {
        tls = (tls.with_pem_identity(&identity.cert, &identity.key)).map_err(|error| {
            Error::invalid("cannot use tls_cert and tls_key").with_source(error)
        })?;
    }
    Ok(options.tls(tls))
}
