//! What a new connection learns of its server. A restart always breaks the connection, so this is
//! also where one is noticed.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::backend::{Moment, locked};
use dlock_core::{Error, ErrorKind, Result};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, InfoDict};

use crate::connection::{Context, dial};
use crate::error;
use crate::format::{BATCH, own_key};
use crate::options::Topology;
use crate::wake::Listener;

const HANDSHAKE: &str = concat!(include_str!("lua/term.lua"), include_str!("lua/handshake.lua"));

/// A connection to a primary that is fit to keep locks.
pub(crate) struct Session {
    pub connection: MultiplexedConnection,
    pub listener: Arc<Listener>,
    /// Its name and version.
    pub product: String,
    /// Its role, history and replicas. When they change, the session ends.
    pub term: String,
    /// When the term was last found unchanged, and the replicas confirmed it.
    pub checked: Mutex<Option<Moment>>,
    /// How many replicas must confirm it.
    pub replicas: usize,
    pub grace_ends: Moment,
}

impl Session {
    /// `records` are the keys that may note the term, of which the first usable one does.
    pub(crate) async fn open(
        context: Arc<Context>,
        info: ConnectionInfo,
        listener: Arc<Listener>,
        records: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let (options, server, hearer) = (&context.options, info.addr(), listener.clone());
        let config = AsyncConnectionConfig::new().set_push_sender(move |push| {
            hearer.hear(push);
            Ok::<_, Infallible>(())
        });
        let mut connection = dial(&info, config).await?;

        let mut questions = redis::pipe();
        questions.cmd("SCRIPT").arg("LOAD").arg(BATCH).ignore();
        questions.cmd("EVAL").arg(HANDSHAKE).arg(0).arg(own_key(&context.prefix, "token"));
        questions.arg(options.topology == Topology::Direct).arg(records);
        let mut subscriber = connection.clone();
        let (((report, term, promoted, replicas),), ()): (((InfoDict, _, i64, _),), _) =
            tokio::try_join!(
                questions.query_async(&mut connection),
                subscriber.subscribe(listener.channel())
            )
            .map_err(|error| error::from_driver(server, error))?;

        let report = Report(report);
        report.check(&context, &server.to_string())?;
        let promoted = u64::try_from(promoted).map_or(Duration::MAX, Duration::from_millis);
        let (uptime, head_start) = report.uptime();
        let paused_for = |time| options.forgetful.paused_for(time);
        let grace = paused_for(uptime).map(|left| left + head_start).max(paused_for(promoted));
        Ok(Self {
            connection,
            listener,
            product: report.product(),
            term,
            checked: Mutex::new(None),
            replicas: options.replicas.unwrap_or(replicas),
            grace_ends: Moment::now() + grace.unwrap_or_default(),
        })
    }
}

/// The answer to INFO.
struct Report(InfoDict);

impl Report {
    fn text(&self, field: &str) -> String {
        self.0.get(field).unwrap_or_default()
    }

    fn number(&self, field: &str) -> u64 {
        self.0.get(field).unwrap_or_default()
    }

    fn product(&self) -> String {
        match self.0.get::<String>("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", self.text("redis_version")),
        }
    }

    /// The server subtracts two times in whole seconds, so it may have started at the very end of
    /// the first. All clients count from there: this is how long ago that was, or how far ahead.
    fn uptime(&self) -> (Duration, Duration) {
        let second = Duration::from_secs(1);
        let into_second = Duration::from_micros(self.number("server_time_usec") % 1_000_000);
        let at_most = Duration::from_secs(self.number("uptime_in_seconds")) + into_second;
        (at_most.saturating_sub(second), second.saturating_sub(at_most))
    }

    fn check(&self, context: &Context, server: &str) -> Result<()> {
        let Context { options, runs, .. } = context;
        let major =
            self.text("redis_version").split('.').next().and_then(|n| n.parse::<u32>().ok());
        if major < Some(7) {
            let message = format!("{server} is {}, and dlock needs 7 or later", self.product());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if self.number("cluster_enabled") == 1 && !matches!(options.topology, Topology::Cluster(_))
        {
            return Err(Error::invalid(format!("{server} is in a cluster: use redis+cluster://")));
        }
        if self.text("role") != "master" {
            return Err(Error::unavailable(format!("{server} is a read-only replica")));
        }
        if let Topology::RedLock(_) = options.topology {
            let mut runs = locked(runs);
            runs.retain(|_, address| address != server);
            let first = runs.entry(self.text("run_id")).or_insert_with(|| server.into());
            if first != server {
                let message = format!("the same server is listed twice, as {first} and {server}");
                return Err(Error::invalid(message));
            }
        }
        let evicts = self.number("maxmemory") > 0 && self.text("maxmemory_policy") != "noeviction";
        options
            .forgetful
            .check_eviction(evicts, &format!("set maxmemory-policy to noeviction on {server}"))
    }
}
