//! The memory backend behind a network that delays, loses and repeats requests.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::backend::{
    Backend, Connector, Notifier, Op, Reply, Request, Settings, Url, async_trait,
};
use dlock_core::memory::{Memory, MemoryBackend};
use dlock_core::{Builder, Error, Locks, Profile, Result};
use tokio::time::sleep;

pub(crate) const T: Duration = Duration::from_secs(10);

/// What becomes of one batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fate {
    /// When the request arrives, and when a copy of it does.
    pub arrivals: [Option<Duration>; 2],
    /// How long after the first arrival the client hears anything.
    pub back: Duration,
    /// Whether what it hears is a reset.
    pub reset: bool,
}

impl Fate {
    pub(crate) const SILENT: Self = Self { arrivals: [None; 2], back: Duration::MAX, reset: false };
    pub(crate) const REFUSED: Self =
        Self { arrivals: [None; 2], back: Duration::ZERO, reset: true };

    pub(crate) fn delivered(each_way: Duration) -> Self {
        Self { arrivals: [Some(each_way), None], back: each_way, reset: false }
    }
}

struct State {
    fate: Box<dyn FnMut() -> Fate + Send>,
    sent: Vec<Vec<Op>>,
}

/// One client's path to a store.
#[derive(Clone)]
pub(crate) struct Network {
    store: Memory,
    state: Arc<Mutex<State>>,
}

impl Network {
    pub(crate) fn to(store: &Memory) -> Self {
        let fate = Box::new(|| Fate::delivered(Duration::from_millis(1)));
        Self { store: store.clone(), state: Arc::new(Mutex::new(State { fate, sent: Vec::new() })) }
    }

    pub(crate) async fn client(&self) -> Locks {
        Builder::new(self.clone()).ttl(T).connect().await.unwrap()
    }

    pub(crate) fn set(&self, fate: impl FnMut() -> Fate + Send + 'static) {
        self.state.lock().unwrap().fate = Box::new(fate);
    }

    pub(crate) fn heal(&self) {
        self.set(|| Fate::delivered(Duration::from_millis(1)));
    }

    /// The batches since the last call.
    pub(crate) fn sent(&self) -> Vec<Vec<Op>> {
        std::mem::take(&mut self.state.lock().unwrap().sent)
    }
}

pub(crate) struct Remote(Network, Arc<MemoryBackend>);

#[async_trait]
impl Connector for Network {
    type Backend = Remote;

    fn from_url(url: &mut Url) -> Result<Self> {
        Ok(Self::to(&Memory::from_url(url)?))
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<Remote> {
        let server = self.store.clone().connect(settings, notifier).await?;
        Ok(Remote(self, Arc::new(server)))
    }
}

#[async_trait]
impl Backend for Remote {
    fn profile(&self) -> Profile {
        let mut profile = self.1.profile();
        // As on the servers with the least room in a batch.
        (profile.batch, profile.orders_entries) = (63, false);
        profile
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let fate = {
            let mut state = self.0.state.lock().unwrap();
            state.sent.push(batch.iter().map(|request| request.op).collect());
            (state.fate)()
        };
        // A request that is on its way arrives even if its sender gives up.
        let [first, _] = fate.arrivals.map(|delay| {
            let (delay, server, batch) = (delay?, self.1.clone(), batch.to_vec());
            Some(tokio::spawn(async move {
                sleep(delay).await;
                server.execute(&batch).await
            }))
        });
        let replies = match first {
            Some(request) if !fate.reset => request.await.unwrap(),
            _ => Err(Error::unavailable("connection reset")),
        };
        sleep(fate.back).await;
        replies
    }
}
