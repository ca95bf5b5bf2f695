//! One primary, and the connection to it. Every topology is made of these.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::backend::{Host, Moment, locked};
use dlock_core::{Error, ErrorKind, Result};
use futures_util::TryFutureExt;
use redis::{ConnectionInfo, Pipeline, RedisError, Value};

use crate::connection::Context;
use crate::error;
use crate::format::{Answer, BATCH_HASH, Outcome, Step, own_key};
use crate::handshake::Session;
use crate::options::Topology;
use crate::wake::{Generations, Listener};
use crate::wire::Wire;

/// One run of the script.
pub(crate) struct Call<'a> {
    pub steps: &'a [Step],
    /// The key of the last token. It is empty for a key that a cluster is still moving here.
    pub counter: &'a [u8],
    /// RedLock's least token, and otherwise 0.
    pub proposal: u64,
}

pub(crate) struct Node {
    /// The keys that may note the server's term.
    pub records: Mutex<Vec<Vec<u8>>>,
    context: Arc<Context>,
    info: ConnectionInfo,
    counter: Vec<u8>,
    wire: Wire<Arc<Session>>,
    generations: Arc<Generations>,
}

impl Node {
    pub(crate) fn new(context: &Arc<Context>, info: ConnectionInfo) -> Arc<Self> {
        Arc::new(Self {
            wire: Wire::new(info.addr().to_string()),
            records: Mutex::new(vec![own_key(&context.prefix, "term")]),
            context: context.clone(),
            info,
            counter: own_key(&context.prefix, "token"),
            generations: Arc::default(),
        })
    }

    pub(crate) fn address(&self) -> &str {
        &self.wire.address
    }

    /// Connects, and gives the server's name and version.
    pub(crate) async fn greet(&self) -> Result<String> {
        let session = self.with_session(async |session| Ok(session)).await?;
        // No claim exists yet, so none is woken for nothing.
        session.listener.works();
        Ok(session.product.clone())
    }

    /// Applies the steps in one run of the script.
    pub(crate) async fn run(&self, steps: &[Step], proposal: u64) -> Result<Outcome> {
        self.run_all(&[Call { steps, counter: &self.counter, proposal }]).await
    }

    /// Makes the calls in one round trip, and answers all of their steps in order.
    pub(crate) async fn run_all(&self, calls: &[Call<'_>]) -> Result<Outcome> {
        self.with_session(|session| self.exchange(session, calls)).await
    }

    /// Some of the keys that match, and the cursor for more, which is 0 at the end.
    pub(crate) async fn scan(&self, pattern: &str, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(500);
        let scanning = |session: Arc<Session>| async move {
            scan.query_async(&mut session.connection.clone()).await.map_err(|e| self.failed(e))
        };
        self.with_session(scanning).await
    }

    /// Whether connecting failed so recently that it need not be tried for every batch.
    pub(crate) fn is_resting(&self) -> bool {
        self.wire.was_refused_within(self.context.freshness() / 4)
    }

    /// Ends the connection, and the trust in whatever is still on its way from the server.
    pub(crate) fn retire(&self) {
        self.generations.retire();
        self.wire.close();
    }

    async fn with_session<T, W>(&self, work: impl FnOnce(Arc<Session>) -> W) -> Result<T>
    where
        W: Future<Output = Result<T>>,
    {
        let open = || {
            let Context { options, notifier, .. } = &*self.context;
            // A cluster passes a message on to all of its members, so its sender is unknown.
            let decides = matches!(options.topology, Topology::Direct | Topology::Sentinel(..));
            let listener =
                Arc::new(Listener::new(notifier.clone(), decides, self.generations.clone()));
            let records = locked(&self.records).clone();
            Session::open(self.context.clone(), self.info.clone(), listener, records)
                .map_ok(Arc::new)
        };
        self.wire.run(&self.context, open, work).await
    }

    async fn exchange(&self, session: Arc<Session>, calls: &[Call<'_>]) -> Result<Outcome> {
        let sent = Moment::now();
        let paused = Some(session.grace_ends - sent).filter(|left| !left.is_zero());
        // A change of role need not break the connection, so now and then the script looks for one.
        let checked = locked(&session.checked).filter(|&at| sent - at < self.context.freshness());
        let term = if checked.is_some() { "" } else { &session.term };
        let confirms = checked.is_none() && session.replicas > 0;

        let mut pipeline = Pipeline::with_capacity(calls.len());
        calls.iter().for_each(|call| self.encode(&mut pipeline, call, term, paused.is_some()));
        if confirms {
            // WAIT covers only what this connection wrote, and a message counts as a write.
            let millis = (self.context.patience().as_millis() as u64).max(1);
            pipeline
                .cmd("PUBLISH")
                .arg("dlock:0")
                .arg("")
                .cmd("WAIT")
                .arg(session.replicas)
                .arg(millis);
        }
        let mut connection = session.connection.clone();
        let values = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await;
        let mut values = values.map_err(|error| self.failed(error))?.into_iter();

        let mut answers = Vec::with_capacity(calls.iter().map(|call| call.steps.len()).sum());
        for call in calls {
            let value = values.nth(call.counter.is_empty().into());
            self.decode(&mut answers, call.steps, value, paused)?;
        }
        if confirms {
            self.confirm(values.collect(), session.replicas)?;
        }
        if !session.listener.is_current() {
            return Err(Error::unavailable(format!(
                "the connection to {} was replaced",
                self.address()
            )));
        }
        session.listener.works();
        // A call that was redirected or refused has not looked at the term.
        if checked.is_none() && answers.iter().all(|answer| matches!(answer, Ok(Answer::Status(_))))
        {
            *locked(&session.checked) = Some(sent);
        }
        Ok(Outcome { answers, proof: (session.replicas > 0).then(|| checked.unwrap_or(sent)) })
    }

    fn encode(&self, pipeline: &mut Pipeline, call: &Call<'_>, term: &str, paused: bool) {
        let Context { options, ttl, .. } = &*self.context;
        let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
        let announce = match options.topology {
            _ if !options.wake_redisson => "",
            Topology::Cluster(_) => "SPUBLISH",
            _ => "PUBLISH",
        };
        if call.counter.is_empty() {
            pipeline.cmd("ASKING");
        }
        let mut script =
            redis::Cmd::with_capacity(11 + 3 * call.steps.len(), 256 + 128 * call.steps.len());
        script.arg("EVALSHA").arg(&*BATCH_HASH).arg(call.steps.len());
        for step in call.steps {
            script.arg(&step.key);
        }
        let actions: Vec<u8> = call.steps.iter().map(|step| step.action as u8).collect();
        script
            .arg(actions)
            .arg(millis(*ttl))
            .arg(millis(options.forgetful.restart_grace.max(*ttl)));
        script.arg(call.counter).arg(term).arg(paused).arg(announce).arg(call.proposal);
        for step in call.steps {
            script.arg(&step.id).arg(&step.payload);
        }
        pipeline.add_command(script);
    }

    /// An error that may pass ends the session. That also reloads a script that was flushed.
    fn decode(
        &self,
        answers: &mut Vec<Result<Answer>>,
        steps: &[Step],
        value: Option<Value>,
        paused: Option<Duration>,
    ) -> Result<()> {
        let for_all = match value {
            Some(Value::Array(values)) if values.len() == steps.len() => {
                let read = |(step, value)| Answer::read(self.address(), step, value, paused);
                answers.extend(steps.iter().zip(values).map(read));
                return Ok(());
            }
            Some(Value::ServerError(error)) => {
                match (error.code(), error.details().and_then(target)) {
                    (code @ ("MOVED" | "ASK"), Some(to)) => {
                        Ok(Answer::Redirect { to, asking: code == "ASK" })
                    }
                    _ => match self.failed(error.into()) {
                        error if error.kind() == ErrorKind::Unavailable || steps.is_empty() => {
                            return Err(error);
                        }
                        error => Err(error),
                    },
                }
            }
            _ => return Err(error::malformed(self.address())),
        };
        answers.extend(steps.iter().map(|_| for_all.clone()));
        Ok(())
    }

    /// A primary that is cut off goes on answering, while a replica may have taken its place.
    fn confirm(&self, values: Vec<Value>, needed: usize) -> Result<()> {
        let confirmed = Value::Array(values).extract_error();
        let confirmed =
            confirmed.and_then(|values| Ok(redis::from_redis_value::<(Value, usize)>(values)?));
        match confirmed {
            Ok((_, count)) if count >= needed => Ok(()),
            Ok((_, count)) => Err(Error::unavailable(format!(
                "only {count} of {needed} replicas confirm that {} is still the primary; \
                 if the others are gone for good, set replicas={count}",
                self.address()
            ))),
            // Whatever the cause, the batch before it was applied.
            Err(error) => {
                Err(Error::unavailable("the replicas cannot confirm")
                    .with_source(self.failed(error)))
            }
        }
    }

    fn failed(&self, error: RedisError) -> Error {
        error::from_driver(self.address(), error)
    }
}

/// Reads `SLOT HOST:PORT`.
fn target(redirect: &str) -> Option<Host> {
    announced(redirect.split_once(' ')?.1)
}

/// Reads an address as a cluster writes it: an IPv6 address has no brackets.
pub(crate) fn announced(address: &str) -> Option<Host> {
    let (name, port) = address.rsplit_once(':')?;
    Some(Host { name: name.to_ascii_lowercase(), port: port.parse().ok()? })
}
