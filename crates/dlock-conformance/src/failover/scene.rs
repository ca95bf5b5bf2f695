//! Three clients that hold, await and pass around locks, all through a failover.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail};
use dlock_core::ErrorKind;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::Front;
use crate::harness::{Client, Context, SHORT};
use crate::proxy::{Direction, Proxy};
use crate::torture::history::{Breach, History, Hold, Mode, now};
use crate::torture::{progress::progress, report};

const CLIENTS: usize = 3;

/// Each client holds this many locks across a fault.
const KEPT: usize = 3;

const LOOK: Duration = Duration::from_millis(25);
const REST: Duration = Duration::from_millis(250);

/// A lock and the two clients that want it.
struct Contest {
    name: String,
    clients: [usize; 2],
    /// Whether the first client holds it across a fault. If not, it changes hands all the while, so
    /// that its latest grants may not have reached a replica.
    kept: bool,
}

pub(super) struct Scene<'a> {
    pub front: Front<'a>,
    clients: Vec<Client>,
    /// The way from client 0 to each member.
    ways: Vec<Proxy>,
    contests: Vec<Contest>,
    keeping: Cell<bool>,
    history: RefCell<History>,
}

impl Scene<'_> {
    /// Starts servers and clients, runs the script beside them, and checks the history.
    pub(super) async fn play(
        cx: &Context,
        script: impl AsyncFnOnce(&Scene<'_>) -> Result<()>,
    ) -> Result<()> {
        let front = Front::new(cx.start_servers().await?).await?;
        let ways = front.addresses().iter().map(|address| Proxy::start(&[*address]));
        let ways = ways.collect::<Result<Vec<_>, _>>()?;
        let proxied: Vec<_> = ways.iter().map(|way| way.addresses()[0]).collect();
        let mut clients = Vec::new();
        for client in 0..CLIENTS {
            let url = cx.url_via(if client == 0 { &proxied } else { front.addresses() }, SHORT);
            clients.push(cx.dial(&url).await?);
        }
        let contests = (0..CLIENTS * (KEPT + 1)).map(|number| Contest {
            // In Redis Cluster these reach every shard, and each client keeps one on the first.
            name: format!("part-{number}"),
            clients: [number % CLIENTS, (number + 1) % CLIENTS],
            kept: number < CLIENTS * KEPT,
        });
        let (contests, history) = (contests.collect(), RefCell::new(History::new()));
        let scene = Scene { front, clients, ways, contests, keeping: Cell::new(false), history };

        let contenders = scene
            .contests
            .iter()
            .flat_map(|contest| contest.clients.map(|client| scene.contend(client, contest)));
        let script = async {
            script(&scene).await?;
            scene.front.move_back().await?;
            scene.carry_on(|_, _| true).await
        };
        let played = tokio::select! {
            played = script => played,
            failed = try_join_all(contenders) => failed.map(drop),
        };
        report::judge(&scene.history.borrow()).and(played)
    }

    async fn contend(&self, client: usize, contest: &Contest) -> Result<()> {
        let keeps = contest.kept && client == contest.clients[0];
        loop {
            match self.clients[client].mutex(&contest.name).lock().await {
                Ok(guard) => {
                    let Some(mut hold) = Hold::begin(client, Mode::Exclusive, &guard) else {
                        continue;
                    };
                    let index = self.history.borrow().holds.len();
                    self.history.borrow_mut().holds.push(hold.clone());
                    let keeps = keeps && self.keeping.get();
                    sleep(LOOK).await;
                    while keeps && self.keeping.get() && hold.look(&guard) {
                        self.history.borrow_mut().holds[index] = hold.clone();
                        sleep(LOOK).await;
                    }
                    hold.end(&guard);
                    self.history.borrow_mut().holds[index] = hold;
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                Err(error) => {
                    let detail = format!("client {client} got {error:?}");
                    self.history.borrow_mut().find(Breach::Error, Some(&contest.name), detail);
                    bail!(error);
                }
            }
            sleep(REST).await;
        }
    }

    /// Waits for a new grant to each client of each contest that is `wanted`.
    async fn carry_on(&self, wanted: impl Fn(usize, &Contest) -> bool) -> Result<()> {
        let pairs = self
            .contests
            .iter()
            .flat_map(|contest| contest.clients.map(|client| (client, contest)));
        let pairs = pairs.filter(|(client, contest)| wanted(*client, contest));
        let pairs = pairs.map(|(client, contest)| (client, &*contest.name)).collect();
        let granted =
            |client, name: &str, since| self.history.borrow().granted(client, name, since);
        let Some(stuck) = progress(pairs, granted).await else { return Ok(()) };
        self.history.borrow_mut().findings.push(stuck);
        bail!("a client is stuck")
    }

    /// Plays one fault, from `begin` to `end`. With `confined`, client 0 reaches only that member
    /// meanwhile, as if it were on that side of a partition.
    pub(super) async fn endure(
        &self,
        (kind, member): (&'static str, usize),
        confined: bool,
        begin: impl Future<Output = Result<()>>,
        end: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        // A grant made after this is kept, so once each holder has had one, all are holding.
        self.keeping.set(true);
        self.carry_on(|client, contest| contest.kept && client == contest.clients[0]).await?;
        // Their rivals come back from their rest and queue up.
        sleep(REST * 2).await;

        let from = now();
        let others = self.ways.iter().enumerate().filter(|(way, _)| confined && *way != member);
        others.for_each(|(_, way)| way.silence(Direction::Both));
        let free = |client| !confined || client != 0;
        let during = async {
            begin.await?;
            // The holders hold on until the servers grant again, and until a lease that was not
            // renewed has ended. A lock that the servers forgot has gone to its rival by then.
            let granting = self.carry_on(|client, contest| free(client) && !contest.kept);
            tokio::join!(granting, sleep(SHORT * 5 / 4)).0?;
            self.keeping.set(false);
            self.carry_on(|client, _| free(client)).await
        };
        let during = during.await;
        self.history.borrow_mut().fault(kind, member, from);
        during?;

        self.ways.iter().for_each(Proxy::heal);
        end.await?;
        self.carry_on(|_, _| true).await
    }
}
