//! The resource that the locks protect: a log for each name, which checks fencing tokens.
//!
//! It lives in the test's own process, out of the way of every fault, and keeps the history.

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::history::{Breach, History, Hold, Mode, Write, now};

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum Call {
    /// Reports a grant, and reads the log of its name.
    Begin(Hold),
    /// Replaces the report of this connection's last grant.
    Update(Hold),
    /// Makes the log this long, under the last grant's token.
    Write(u64),
    /// Reports an error that no fault accounts for.
    Failed(String),
    /// Asks whether the run goes on.
    Next,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Answer {
    /// The log's length, for an exclusive holder whose token is good.
    pub length: Option<u64>,
    /// How much longer to keep the lock, so that a fault meets a holder.
    pub linger: Duration,
    pub stop: bool,
}

/// Lines of JSON over a socket.
#[derive(Debug)]
pub(super) struct Wire(BufReader<TcpStream>);

impl Wire {
    pub(super) async fn dial(store: SocketAddr) -> Result<Wire> {
        Ok(Wire(BufReader::new(TcpStream::connect(store).await?)))
    }

    pub(super) async fn call(&mut self, call: Call) -> Result<Answer> {
        self.send(&call).await?;
        self.receive().await
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// A holder that has read its log, and is kept from going on until this is used or dropped.
#[derive(Debug)]
pub(super) struct Caught {
    pub hold: Hold,
    linger: oneshot::Sender<Duration>,
}

impl Caught {
    pub(super) fn go_on(self, linger: Duration) {
        // The holder may have been killed meanwhile.
        let _ = self.linger.send(linger);
    }
}

#[derive(Debug, Default)]
struct Log {
    length: u64,
    /// The highest token that has read or written.
    fence: u64,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub history: History,
    /// Tells each task of each worker to hang up before its next lock.
    pub stop: bool,
    pub connections: usize,
    checks_tokens: bool,
    logs: HashMap<String, Log>,
    traps: VecDeque<oneshot::Sender<Caught>>,
}

impl State {
    /// The log of a holder's name, unless a later holder has been there.
    fn admit(&mut self, hold: &Hold) -> Option<&mut Log> {
        let log = self.logs.entry(hold.name.clone()).or_default();
        log.fence = log.fence.max(hold.token);
        (hold.token == log.fence || !self.checks_tokens).then_some(log)
    }

    fn write(&mut self, hold: &Hold, length: u64) {
        let acknowledged = self.admit(hold).map(|log| log.length = length).is_some();
        let (client, name, token) = (hold.client, hold.name.clone(), hold.token);
        self.history.writes.push(Write { client, name, token, length, at: now(), acknowledged });
    }
}

#[derive(Clone, Debug)]
pub(super) struct Store {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Store {
    /// The store serves until the tasks are dropped.
    pub(super) async fn start(checks_tokens: bool) -> Result<(Store, JoinSet<()>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let state = State { history: History::new(), checks_tokens, ..State::default() };
        let store = Store { address: listener.local_addr()?, state: Arc::new(Mutex::new(state)) };
        let (server, mut tasks) = (store.clone(), JoinSet::new());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let store = server.clone();
                connections.spawn(async move {
                    store.state().connections += 1;
                    // It ends with an error when the worker hangs up or is killed.
                    let _ = store.serve(Wire(BufReader::new(stream))).await;
                    store.state().connections -= 1;
                });
            }
        });
        Ok((store, tasks))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Catches the next holder of any name, if there is one within `patience`.
    pub(super) async fn catch(&self, patience: Duration) -> Option<Caught> {
        let (trap, caught) = oneshot::channel();
        self.state().traps.push_back(trap);
        tokio::time::timeout(patience, caught).await.ok()?.ok()
    }

    async fn serve(&self, mut wire: Wire) -> Result<()> {
        let mut last = None;
        loop {
            let mut answer = Answer::default();
            match wire.receive().await? {
                Call::Begin(hold) => {
                    let (linger, caught) = oneshot::channel();
                    {
                        let mut state = self.state();
                        last = Some(state.history.holds.len());
                        state.history.holds.push(hold.clone());
                        if hold.mode == Mode::Exclusive {
                            answer.length = state.admit(&hold).map(|log| log.length);
                        }
                        state.traps.retain(|trap| !trap.is_closed());
                        let caught = Caught { hold, linger };
                        let _ = state.traps.pop_front().map(|trap| trap.send(caught));
                    }
                    answer.linger = caught.await.unwrap_or_default();
                }
                Call::Update(hold) => self.state().history.holds[last.context("no grant")?] = hold,
                Call::Write(length) => {
                    let mut state = self.state();
                    let hold = state.history.holds[last.context("no grant")?].clone();
                    state.write(&hold, length);
                }
                Call::Failed(detail) => self.state().history.find(Breach::Error, None, detail),
                Call::Next => answer.stop = self.state().stop,
            }
            wire.send(&answer).await?;
        }
    }
}
