//! Running servers, and the faults that a test can do to them.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};

use super::host::{Host, Signal};
use super::node::{Node, Ports};
use super::probe::eventually;
use super::workdir::WorkDir;
use super::{Certificates, Mode, Setup};

/// The running members of a [`Setup`]. Dropping it stops them and deletes their data.
///
/// A method that takes a member's number panics if it is not below [`members`](Servers::members).
#[derive(Debug)]
pub struct Servers {
    setup: Setup,
    mode: Mode,
    nodes: Vec<Node>,
    certificates: Option<Certificates>,
    state: Mutex<State>,
    // In the order of dropping: the servers end before their ports and files are given up.
    hosts: Vec<Box<dyn Host>>,
    _ports: Ports,
    _dir: WorkDir,
}

#[derive(Debug)]
struct State {
    faults: Vec<Faults>,
    /// The primary, where an outside hand chooses it.
    appointed: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Faults {
    killed: bool,
    paused: bool,
    isolated: bool,
}

impl Servers {
    pub(super) async fn start(setup: Setup) -> Result<Servers> {
        let recipe = setup.recipe.clone();
        let mode = Mode::choose(recipe.image()).await?;
        let dir = WorkDir::create()?;
        let mut ports = Ports::default();
        let nodes = (0..recipe.members()).map(|member| Node::new(&dir, member, &mut ports));
        let mut nodes = nodes.collect::<Result<Vec<_>>>()?;
        // Not `try_join_all`: a container whose start is dropped half-way has nobody to remove it.
        let hosts = join_all(nodes.iter_mut().map(|node| mode.host(&*recipe, &dir, node))).await;
        let servers = Servers {
            hosts: hosts.into_iter().collect::<Result<_>>()?,
            certificates: recipe
                .secured()
                .then(|| Certificates::generate(dir.path()))
                .transpose()?,
            state: Mutex::new(State { faults: vec![Faults::default(); nodes.len()], appointed: 0 }),
            setup,
            mode,
            nodes,
            _ports: ports,
            _dir: dir,
        };
        try_join_all((0..servers.members()).map(async |member| {
            recipe.prepare(&servers, member).await?;
            servers.launch(member).await?;
            servers.ready(member).await
        }))
        .await?;
        recipe.assemble(&servers).await?;
        Ok(servers)
    }

    /// What was started.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Whether the members are containers or child processes.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// How many servers there are.
    pub fn members(&self) -> usize {
        self.nodes.len()
    }

    /// Where clients reach each member, in the members' order: on 127.0.0.1, and stable across restarts.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| (Ipv4Addr::LOCALHOST, node.port).into()).collect()
    }

    /// The URL, with only the parameters that it takes to reach the servers. It may have a query.
    pub fn url(&self) -> String {
        self.url_via(&self.addresses())
    }

    /// [`url`](Servers::url) through stand-ins such as proxies, one for each of [`addresses`](Servers::addresses).
    ///
    /// # Panics
    /// If there are more or fewer stand-ins than members.
    pub fn url_via(&self, stand_ins: &[SocketAddr]) -> String {
        assert_eq!(stand_ins.len(), self.members(), "each member needs one stand-in");
        self.setup.recipe.url(self, stand_ins)
    }

    /// [`url`](Servers::url), with `restart_grace=0` if the store [forgets](Setup::forgets), so that a
    /// new server grants locks at once. Not safe across a restart.
    pub fn dev_url(&self) -> String {
        let url = self.url();
        let separator = if url.contains('?') { '&' } else { '?' };
        if self.setup.forgets() { format!("{url}{separator}restart_grace=0") } else { url }
    }

    /// The TLS files of a [secured](Setup::secured) set-up.
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// Ends a member with SIGKILL. Does nothing to one that was killed already.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn kill(&self, member: usize) -> Result<()> {
        self.hosts[member].kill().await?;
        let faults = &mut self.state().faults[member];
        (faults.killed, faults.paused) = (true, false);
        Ok(())
    }

    /// Freezes a member with SIGSTOP. Its connections stay open.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn pause(&self, member: usize) -> Result<()> {
        self.hosts[member].signal(Signal::Stop).await?;
        self.state().faults[member].paused = true;
        Ok(())
    }

    /// Undoes [`pause`](Servers::pause).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn resume(&self, member: usize) -> Result<()> {
        self.hosts[member].signal(Signal::Continue).await?;
        self.state().faults[member].paused = false;
        self.rejoin(member).await
    }

    /// Kills a member if it runs, starts it again with the same data and ports, and waits until it is
    /// ready. An etcd or ZooKeeper member that has no quorum to join is not waited for.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn restart(&self, member: usize) -> Result<()> {
        self.relaunch(member).await?;
        self.rejoin(member).await
    }

    /// Whether [`isolate`](Servers::isolate) works: only for [replicated](Setup::replicated) set-ups in containers.
    pub fn can_isolate(&self) -> bool {
        self.mode == Mode::Containers && self.setup.replicated()
    }

    /// Silently drops all traffic between a member and the others. Clients still reach it.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn isolate(&self, member: usize) -> Result<()> {
        ensure!(self.can_isolate(), "only a replicated set-up in containers can isolate a member");
        let peers = self.nodes.iter().map(|node| node.ip).filter(|ip| *ip != self.nodes[member].ip);
        self.hosts[member].block(peers.collect()).await?;
        self.state().faults[member].isolated = true;
        Ok(())
    }

    /// Undoes every [`isolate`](Servers::isolate).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn heal(&self) -> Result<()> {
        let isolated: Vec<_> =
            (0..self.members()).filter(|&m| self.state().faults[m].isolated).collect();
        for &member in &isolated {
            self.hosts[member].block(vec![]).await?;
            self.state().faults[member].isolated = false;
        }
        for member in isolated {
            self.rejoin(member).await?;
        }
        Ok(())
    }

    /// Waits until a member that is not killed, paused or isolated is the primary or leader.
    ///
    /// For Redis Cluster, every shard must have one, and this is the first shard's. Where an outside
    /// hand promotes, it is the member that was promoted last, in whatever state. Without replication it is 0.
    ///
    /// # Cancel safety
    ///
    /// Safe to drop.
    pub async fn leader(&self) -> Result<usize> {
        eventually("a leader", || self.setup.recipe.leader(self)).await
    }

    /// Gives the next leader, once the last one was killed, paused or isolated.
    ///
    /// `mysql-semisync` and `redis-replica` need an outside hand, so this promotes a replica, even beside
    /// a healthy primary. The old primary becomes a replica as soon as it is back. The other set-ups
    /// choose for themselves, and this waits as [`leader`](Servers::leader) does.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn fail_over(&self) -> Result<usize> {
        self.setup.recipe.promote(self).await?;
        self.leader().await
    }

    /// Runs a program next to a member, in its directory, and gives what it printed.
    /// An exit status other than 0 is an error.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn exec(&self, member: usize, argv: &[impl AsRef<str> + Sync]) -> Result<String> {
        let argv: Vec<String> = argv.iter().map(|word| word.as_ref().into()).collect();
        self.hosts[member].exec(&argv).await.with_context(|| format!("running {argv:?}"))
    }

    /// Runs the server's own client with `args`, connected to a member with full rights:
    ///
    /// | Client | Example of `args` |
    /// |---|---|
    /// | `redis-cli` | `["HGETALL", "dlock:a"]` |
    /// | `mariadb` or `mysql`, in the database `dlock`, without column names | `["-e", "SHOW TABLES"]` |
    /// | `etcdctl` | `["get", "--prefix", "/dlock/"]` |
    /// | ZooKeeper's shell (without credentials) | `["ls", "/dlock"]` |
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn admin(&self, member: usize, args: &[impl AsRef<str> + Sync]) -> Result<String> {
        let mut argv =
            self.setup.recipe.client(self, member).context("this set-up has no client")?;
        argv.extend(args.iter().map(|word| word.as_ref().into()));
        self.exec(member, &argv).await
    }

    /// The last lines that a member logged.
    pub fn log(&self, member: usize) -> String {
        let log = std::fs::read(format!("{}/log", self.nodes[member].dir)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    /// Stops every member for good. Unlike a drop, it does not block the thread and reports errors.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any part of it may have been done.
    pub async fn stop(&self) -> Result<()> {
        join_all(self.hosts.iter().map(|host| host.remove())).await.into_iter().collect()
    }

    pub(super) fn node(&self, member: usize) -> &Node {
        &self.nodes[member]
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The members that are neither killed, paused nor isolated.
    pub(super) fn healthy(&self) -> Vec<usize> {
        let state = self.state();
        (0..self.members()).filter(|&member| state.faults[member] == Faults::default()).collect()
    }

    pub(super) fn appointed(&self) -> usize {
        self.state().appointed
    }

    pub(super) fn appoint(&self, member: usize) {
        self.state().appointed = member;
    }

    pub(super) async fn relaunch(&self, member: usize) -> Result<()> {
        self.kill(member).await?;
        self.launch(member).await?;
        self.state().faults[member].killed = false;
        let healthy = self.healthy();
        let has_quorum = healthy.contains(&member) && healthy.len() > self.members() / 2;
        if has_quorum || !self.setup.recipe.needs_quorum() {
            self.ready(member).await?;
        }
        Ok(())
    }

    async fn launch(&self, member: usize) -> Result<()> {
        self.hosts[member].launch(&self.setup.recipe.command(self, member, &self.setup.args)).await
    }

    async fn ready(&self, member: usize) -> Result<()> {
        let answer = eventually("an answer", || async {
            match self.setup.recipe.probe(self, member).await {
                Ok(()) => Ok(true),
                Err(_) if !self.hosts[member].is_running().await? => Ok(false),
                Err(error) => Err(error),
            }
        });
        let log = || format!("member {member} logged:\n{}", self.log(member));
        ensure!(answer.await.with_context(log)?, "the server exited; {}", log());
        Ok(())
    }

    async fn rejoin(&self, member: usize) -> Result<()> {
        if self.healthy().contains(&member) {
            self.setup.recipe.rejoin(self, member).await?;
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
