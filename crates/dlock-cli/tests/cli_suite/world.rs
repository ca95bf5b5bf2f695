//! A server, a lock's name, and ways to run `dlock` on them.

use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow};
use dlock_conformance::proxy::Proxy;
use dlock_conformance::server::{Servers, Setup};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::process::{Process, until};

pub(crate) const DLOCK: &str = env!("CARGO_BIN_EXE_dlock");
pub(crate) const BACKENDS: [&str; 4] = ["zk", "redis", "mysql", "etcd"];

/// The flag for tests of expiry. Other tests have a lease so long that expiry hides nothing.
pub(crate) const SHORT: &str = "--ttl=3s";

/// Prints its group's id, and `term` on TERM. Only KILL ends it and its child.
pub(crate) const STUBBORN: &str =
    "trap 'echo term' TERM; (trap '' TERM; echo $$; exec sleep 60) & wait; wait";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime starts"));
static SERVERS: [OnceLock<Result<Servers>>; 4] = [const { OnceLock::new() }; 4];

pub(crate) fn stop_servers() {
    for servers in SERVERS.iter().filter_map(OnceLock::get).flatten() {
        RUNTIME.block_on(servers.stop()).expect("the servers stop");
    }
}

#[derive(Clone)]
pub(crate) struct World {
    pub servers: &'static Servers,
    pub url: String,
    /// A lock that no other test uses.
    pub name: &'static str,
}

impl World {
    pub(crate) fn new(backend: &str, name: &'static str) -> Result<Self> {
        let index = BACKENDS.iter().position(|&it| it == backend).context("no such backend")?;
        let started =
            SERVERS[index].get_or_init(|| RUNTIME.block_on(Setup::named(backend)?.start()));
        let servers = started.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Ok(Self { servers, url: servers.dev_url(), name }.with("ttl=60s"))
    }

    /// The same, with one more parameter in the URL.
    pub(crate) fn with(&self, parameter: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        Self { url: format!("{}{separator}{parameter}", self.url), ..self.clone() }
    }

    /// The same, through a proxy.
    pub(crate) fn proxied(&self) -> Result<(Self, Proxy)> {
        let proxy = Proxy::start(&self.servers.addresses())?;
        let url = self.url.replace(&self.address(), &proxy.addresses()[0].to_string());
        Ok((Self { url, ..self.clone() }, proxy))
    }

    pub(crate) fn address(&self) -> String {
        self.servers.addresses()[0].to_string()
    }

    /// Runs the server's own client.
    pub(crate) fn admin(&self, arguments: &[&str]) -> Result<String> {
        RUNTIME.block_on(self.servers.admin(0, arguments))
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("DLOCK_URL", &self.url).env("SHELL", "/bin/sh").env("DLOCK", DLOCK);
        command
    }

    pub(crate) fn dlock(&self, arguments: &[&str]) -> Result<Process> {
        Process::start(self.command(DLOCK).args(arguments))
    }

    /// Runs a shell script under the lock.
    pub(crate) fn run(&self, flags: &[&str], script: &str) -> Result<Process> {
        self.dlock(&[&["run"], flags, &[self.name, "-c", script]].concat())
    }

    /// Holds the lock until its input closes.
    pub(crate) fn hold(&self, flags: &[&str]) -> Result<Process> {
        let holder = self.run(flags, "echo held; cat")?;
        holder.expect("held")?;
        Ok(holder)
    }

    /// Queues for the lock, and exits with 0 only if the group is gone by the time that it holds.
    pub(crate) fn successor(&self, group: &str) -> Result<Process> {
        let successor = self.run(&[SHORT], &format!("! kill -0 -{group} 2>/dev/null"))?;
        self.await_waiters(1)?;
        Ok(successor)
    }

    pub(crate) fn is_busy(&self) -> Result<()> {
        self.run(&["-n"], "true")?.exits(1).map(drop).context("the lock should be busy")
    }

    pub(crate) fn is_free(&self) -> Result<()> {
        self.run(&["-n"], "true")?.exits(0).map(drop).context("the lock should be free")
    }

    pub(crate) fn status(&self) -> Result<Value> {
        let output = self.dlock(&["status", self.name, "--json"])?.exits(0)?;
        Ok(serde_json::from_str(&output.stdout)?)
    }

    pub(crate) fn waiters(&self) -> Result<usize> {
        Ok(self.status()?["waiters"].as_array().context("no waiters in the status")?.len())
    }

    pub(crate) fn await_waiters(&self, count: usize) -> Result<()> {
        until(&format!("{count} wait"), || Ok(self.waiters()? == count))
    }
}
