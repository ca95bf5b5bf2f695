//! dlock on Memcached 1.6: the worked example of `docs/writing-a-backend.md`.
//!
//! A held lock is one item, whose value is the claim's id. There is no queue, so waiters poll.

use std::{io, sync::Arc, time::Duration};

use async_memcached::Status::{Exists, NotFound, NotStored};
use async_memcached::{AsciiProtocol, Client, Error::Protocol, MetaProtocol};
use dlock_core::backend::{
    Backend, Connector, Forgetful, Host, Link, Moment, Notifier, Op, Reply, Request, Settings,
    Status, Url, async_trait,
};
use dlock_core::{Builder, Error, Locks, Profile, Result};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::{net::TcpStream, sync::Mutex};

/// Connects to `memcached://host:port`, which also takes `restart_grace` and `allow_eviction`.
pub async fn connect(url: &str) -> Result<Locks> {
    Builder::<Memcached>::from_url(url)?.connect().await
}

/// Where a server is.
#[derive(Debug)]
pub struct Memcached {
    host: Host,
    rules: Forgetful,
}

#[async_trait]
impl Connector for Memcached {
    type Backend = MemcachedBackend;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&["memcached"])?;
        match (&url.hosts(11211)?[..], url.username(), url.password(), url.path()) {
            ([host], None, None, "") => {
                Ok(Self { host: host.clone(), rules: Forgetful::from_url(url)? })
            }
            _ => Err(Error::invalid("a memcached URL has one host, and no credentials or path")),
        }
    }

    async fn connect(self, settings: &Settings, _: Notifier) -> Result<MemcachedBackend> {
        self.rules.check_ttl(settings.ttl)?;
        let options = server_options(&self.host).await.map_err(failed)?;
        let has = |option| options.iter().any(|line| line.strip_prefix("STAT ") == Some(option));
        if !has("cas_enabled yes") {
            return Err(Error::invalid("locks need CAS: start memcached without -C"));
        }
        self.rules.check_eviction(!has("evictions off"), "start memcached with -M")?;
        Ok(MemcachedBackend {
            server: self,
            prefix: settings.prefix.clone().unwrap_or_default(),
            ttl: settings.ttl,
            link: Link::default(),
        })
    }
}

/// The lines of `stats settings`, for which the driver has no call.
async fn server_options(host: &Host) -> io::Result<Vec<String>> {
    let mut stream = TcpStream::connect(host.to_string()).await?;
    stream.write_all(b"stats settings\r\n").await?;
    let (mut lines, mut options) = (BufReader::new(stream).lines(), Vec::new());
    loop {
        match lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            line if line == "END" => return Ok(options),
            line if line.starts_with("STAT ") => options.push(line),
            line => return Err(io::Error::other(format!("the server says {line:?}"))),
        }
    }
}

/// One client of a server.
pub struct MemcachedBackend {
    server: Memcached,
    prefix: String,
    ttl: Duration,
    link: Link<Arc<Connection>>,
}

/// A connection does not outlive the server's process, so what it learned at first stays true.
struct Connection {
    client: Mutex<Client>,
    /// When the server started, in nanoseconds since the Unix epoch by its own clock.
    started: u64,
    /// The server had surely run for this long at this moment.
    uptime: (Duration, Moment),
}

#[async_trait]
impl Backend for MemcachedBackend {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("Memcached", self.ttl);
        profile.overrun = Duration::from_secs(self.expiry()) - self.ttl;
        profile
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let work = |connection: Arc<Connection>| async move {
            let mut replies = Vec::new();
            for request in batch {
                replies.push(Ok(self.apply(&connection, request).await.map_err(failed)?.into()));
            }
            Ok(replies)
        };
        self.link.run(self.open(), work).await
    }
}

impl MemcachedBackend {
    /// An item's life in seconds. The server counts whole seconds, and looks at its clock only once
    /// a second. Each of the two can take up to a second off, and a lease must never end early.
    fn expiry(&self) -> u64 {
        self.ttl.as_secs_f64().ceil() as u64 + 2
    }

    async fn open(&self) -> Result<Arc<Connection>> {
        let mut client =
            Client::new(format!("tcp://{}", self.server.host)).await.map_err(failed)?;
        let stats = client.stats().await.map_err(failed)?;
        let seconds = |key| {
            let value = stats.get(key).and_then(|value| value.parse().ok());
            value.map(Duration::from_secs).ok_or_else(|| failed(format!("its stats lack {key}")))
        };
        let (time, uptime) = (seconds("time")?, seconds("uptime")?);
        Ok(Arc::new(Connection {
            client: Mutex::new(client),
            started: time.saturating_sub(uptime).as_nanos() as u64,
            // Uptime starts at 2, and its first second may be short.
            uptime: (uptime.saturating_sub(Duration::from_secs(3)), Moment::now()),
        }))
    }

    async fn apply(
        &self,
        connection: &Connection,
        Request { op, claim, token, .. }: &Request,
    ) -> Result<Status, async_memcached::Error> {
        let (uptime, at) = connection.uptime;
        if let (Op::Enter, Some(left)) = (op, self.server.rules.paused_for(uptime + at.elapsed())) {
            return Ok(Status::Paused(left));
        }
        // A key has at most 250 bytes and no spaces, which a name may exceed.
        let digest = Sha256::new().chain_update(&self.prefix).chain_update(&*claim.name).finalize();
        let (key, id) = (format!("dlock:{}", hex::encode(digest)), claim.id.to_string());
        let expiry = format!("T{}", self.expiry());

        let mut client = connection.client.lock().await;
        loop {
            // Not `ms`: when memory is full, that deletes the holder's item, whatever its mode.
            if *op == Op::Enter {
                match client.add(&key, &id, Some(self.expiry() as i64), None).await {
                    Ok(()) | Err(Protocol(NotStored)) => {}
                    Err(error) => return Err(error),
                }
            }
            let item = client.meta_get(&key, false, None, Some(&["v", "c"])).await?;
            let cas = match (op, item.and_then(|item| item.data.zip(item.cas))) {
                (_, Some((holder, cas))) if holder == id.as_bytes() => cas,
                (Op::Enter, Some(_)) => return Ok(Status::Busy),
                (Op::Enter, None) => continue,
                _ => return Ok(Status::Absent),
            };
            let unchanged = format!("C{cas}");
            let (flags, status) = match op {
                Op::Withdraw => (vec![&*unchanged], Status::Withdrawn),
                // With `I`, `md` keeps the item and sets its expiry: a touch that checks the CAS
                // value. That value rises with every write to the server, by under one a nanosecond.
                _ => {
                    let token = token.unwrap_or(connection.started + cas);
                    (vec![&*unchanged, "I", &*expiry], Status::Held(token))
                }
            };
            match client.meta_delete(&key, false, None, Some(&flags)).await {
                Ok(_) => return Ok(status),
                Err(Protocol(Exists | NotFound)) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// Any failure may have come after a write, and none is for ever.
fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::unavailable("memcached failed").with_source(cause)
}
