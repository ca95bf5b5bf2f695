//! The backend for the server beside it.

use std::{io, sync::Arc, time::Duration};

use dlock_core::backend::{Backend, Connector, Host, Link, Notifier, Op, Page, Reply, Request};
use dlock_core::backend::{Settings, Status, Url, async_trait};
use dlock_core::{Entry, Error, Feature, Listing, Profile, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::{net::TcpStream, sync::Mutex, task::JoinHandle};

use crate::server::{Answer, Call, Claim};
use crate::{Flaw, has};

pub(crate) struct Toy(Host);

#[async_trait]
impl Connector for Toy {
    type Backend = Client;

    fn from_url(url: &mut Url) -> Result<Self> {
        url.expect_scheme(&["toy"])?;
        Ok(Self(url.hosts(0)?.remove(0)))
    }

    async fn connect(self, settings: &Settings, notifier: Notifier) -> Result<Client> {
        let (address, id) = (self.0.to_string(), notifier.client());
        let subscription = subscribe(&address, id).await.map_err(unavailable)?;
        let listener = tokio::spawn(listen(subscription, address.clone(), notifier));
        let prefix = settings.prefix.clone().unwrap_or_default();
        Ok(Client { address, id, prefix, ttl: settings.ttl, link: Link::default(), listener })
    }
}

type Connection = BufReader<TcpStream>;

async fn open(address: &str) -> io::Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}

async fn exchange(connection: &mut Connection, call: &Call) -> io::Result<Answer> {
    connection.write_all((serde_json::to_string(call)? + "\n").as_bytes()).await?;
    let mut line = String::new();
    connection.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

async fn subscribe(address: &str, client: u64) -> io::Result<Connection> {
    let mut connection = open(address).await?;
    exchange(&mut connection, &Call::Subscribe(client)).await?;
    Ok(connection)
}

async fn listen(first: Connection, address: String, notifier: Notifier) {
    let mut lines = first.lines();
    loop {
        while let Ok(Some(line)) = lines.next_line().await {
            line.parse().into_iter().for_each(|claim| notifier.wake(claim));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        if let Ok(connection) = subscribe(&address, notifier.client()).await {
            lines = connection.lines();
            notifier.wake_all();
        }
    }
}

fn unavailable(error: io::Error) -> Error {
    Error::unavailable("cannot reach the server").with_source(error)
}

pub(crate) struct Client {
    address: String,
    id: u64,
    prefix: String,
    ttl: Duration,
    link: Link<Arc<Mutex<Option<Connection>>>>,
    listener: JoinHandle<()>,
}

impl Client {
    async fn call(&self, call: Call) -> Result<Answer> {
        let opening = async {
            Ok(Arc::new(Mutex::new(Some(open(&self.address).await.map_err(unavailable)?))))
        };
        let work = |shared: Arc<Mutex<Option<Connection>>>| async move {
            // It is put back only in step, so a call that queued behind a failed one cannot use it.
            let mut slot = shared.lock().await;
            let mut connection = slot.take().ok_or_else(|| Error::unavailable("no connection"))?;
            let answer = exchange(&mut connection, &call).await.map_err(unavailable)?;
            *slot = Some(connection);
            Ok(answer)
        };
        self.link.run(opening, work).await
    }

    async fn apply(&self, Request { op, claim, token, .. }: &Request) -> Result<Status> {
        let claim = Claim {
            name: format!("{}{}", self.prefix, claim.name),
            id: claim.id.to_string(),
            client: self.id,
            mode: claim.mode.code().to_string(),
            record: claim.record(),
            waits: claim.waits,
            ttl: self.ttl,
            token: *token,
            revoked: false,
        };
        let call = match op {
            Op::Enter => Call::Enter(claim),
            Op::Check | Op::Renew => Call::Renew(claim),
            Op::Withdraw => Call::Withdraw(claim),
        };
        Ok(match self.call(call).await {
            Err(_) if has(Flaw::ErrorIsBusy) && *op == Op::Enter => Status::Busy,
            Err(error) => return Err(error),
            Ok(Answer::Stored(claim)) if claim.revoked => Status::Revoked,
            Ok(Answer::Stored(claim)) => claim.token.map_or(Status::Waiting, Status::Held),
            Ok(Answer::Busy) => Status::Busy,
            Ok(Answer::Disagrees) => return Err(Error::invalid("the permits differ")),
            Ok(Answer::Done) => Status::Withdrawn,
            Ok(Answer::Absent | Answer::Claims(_)) => Status::Absent,
        })
    }
}

#[async_trait]
impl Backend for Client {
    fn profile(&self) -> Profile {
        let features = Feature::ALL.into_iter().filter(|_| !has(Flaw::NoFeatures));
        Profile::new("toy", self.ttl).with(features)
    }

    async fn execute(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        Ok(vec![self.apply(&batch[0]).await.map(Reply::from)])
    }

    async fn inspect(&self, name: &str) -> Result<Vec<Entry>> {
        let lock = self.list(name, None).await?.locks.into_iter().find(|lock| lock.name == name);
        Ok(lock.map(|lock| lock.entries).unwrap_or_default())
    }

    async fn list(&self, prefix: &str, _: Option<&str>) -> Result<Page> {
        let Answer::Claims(claims) = self.call(Call::List(self.prefix.clone() + prefix)).await?
        else {
            return Err(Error::unavailable("the answer is no list"));
        };
        let entry = |claim: &Claim| {
            let entry = Entry::new(&claim.id, claim.record.as_bytes()).revoked(claim.revoked);
            if claim.token.is_some() { entry.holding(claim.token) } else { entry }
        };
        let locks = claims.chunk_by(|a, b| a.name == b.name).map(|queue| Listing {
            name: queue[0].name[self.prefix.len()..].into(),
            entries: queue.iter().map(entry).collect(),
        });
        Ok(Page { locks: locks.collect(), next: None })
    }

    async fn revoke(&self, name: &str, entry: &Entry, force: bool) -> Result<()> {
        let (name, id) = (self.prefix.clone() + name, entry.id.clone());
        self.call(Call::Revoke { name, id, force }).await.map(drop)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if !has(Flaw::LeaksATask) {
            self.listener.abort();
        }
    }
}
