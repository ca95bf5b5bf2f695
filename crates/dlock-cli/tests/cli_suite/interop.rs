//! dlock and another kind of client exclude each other, and each gets a freed lock promptly.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::SIGTERM;
use redis::{Commands, Connection, Msg, cmd};

use crate::process::{Process, promptly, until};
use crate::world::World;
use crate::{Case, cases};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli_suite/clients");

pub(crate) fn cases(backend: &str) -> &'static [Case] {
    match backend {
        "etcd" => cases![etcdctl_lock],
        "zk" => cases![curator_mutex, kazoo_lock],
        "redis" => cases![set_nx_px, redisson_format],
        _ => cases![insert_and_delete],
    }
}

/// Another kind of client, which wants the lock from the moment that it is made.
trait Stranger {
    /// Whether it takes a place in the queue. If not, it asks at each call of `acquired`.
    const QUEUES: bool = false;

    fn acquired(&mut self) -> Result<bool>;

    fn release(self) -> Result<()>;
}

fn share<S: Stranger>(world: &World, make: impl Fn() -> Result<S>) -> Result<()> {
    let holder = world.hold(&[])?;
    let mut stranger = make()?;
    if S::QUEUES {
        until("the stranger queues", || {
            ensure!(!stranger.acquired()?, "the stranger got a lock that dlock holds");
            Ok(world.waiters()? == 1)
        })?;
    }
    for _ in 0..5 {
        ensure!(!stranger.acquired()?, "the stranger got a lock that dlock holds");
        std::thread::sleep(Duration::from_millis(60));
    }
    holder.exits(0)?;
    promptly("the stranger's turn", || until("it holds", || stranger.acquired()))?;
    keeps_dlock_out(world, stranger)?;

    // Again, with the stranger first on a name that is not in use.
    let mut stranger = make()?;
    until("the stranger holds", || stranger.acquired())?;
    keeps_dlock_out(world, stranger)
}

fn keeps_dlock_out<S: Stranger>(world: &World, stranger: S) -> Result<()> {
    let mut waiter = world.run(&[], "echo held")?;
    if S::QUEUES {
        world.await_waiters(1)?;
    }
    world.is_busy()?;
    world.run(&["-s", "-w", "0.5"], "true")?.exits(1)?;
    let status = world.status()?;
    let holders = status["holders"].as_array().context("no holders in the status")?;
    ensure!(holders.len() == 1 && holders[0]["host"].is_null(), "{status}");
    ensure!(world.dlock(&["revoke", world.name])?.exits(64)?.stderr.contains("not a dlock client"));
    ensure!(!waiter.has_spoken()?, "dlock got a lock that the stranger holds");

    stranger.release()?;
    promptly("dlock's turn", || waiter.expect("held"))?;
    waiter.exits(0).map(drop)
}

/// A program that prints a line once it holds the lock.
struct Program {
    process: Process,
    /// Whether it releases on TERM, and not at the end of its input.
    needs_signal: bool,
}

impl Program {
    fn start(world: &World, argv: &[&str]) -> Result<Self> {
        let (address, path) = (world.address(), format!("/dlock/{}", world.name));
        let process =
            Process::start(world.command(argv[0]).args(&argv[1..]).args([address, path]))?;
        Ok(Self { process, needs_signal: argv[0] == "etcdctl" })
    }
}

impl Stranger for Program {
    const QUEUES: bool = true;

    fn acquired(&mut self) -> Result<bool> {
        self.process.has_spoken()
    }

    fn release(self) -> Result<()> {
        if self.needs_signal {
            self.process.signal(SIGTERM)?;
        }
        self.process.exits(0).map(drop)
    }
}

fn etcdctl_lock(world: &World) -> Result<()> {
    share(world, || Program::start(world, &["etcdctl", "lock", "--endpoints"]))
}

fn kazoo_lock(world: &World) -> Result<()> {
    let script = format!("{CLIENTS}/kazoo_lock.py");
    share(world, || Program::start(world, &["/usr/bin/python3", &script]))
}

fn curator_mutex(world: &World) -> Result<()> {
    let jars = "curator-client curator-framework curator-recipes guava slf4j-api slf4j-nop \
                zookeeper zookeeper-jute netty-common netty-handler netty-transport";
    let jars: Vec<_> = jars.split(' ').map(|jar| format!("/usr/share/java/{jar}.jar")).collect();
    let (classes, source) = (jars.join(":"), format!("{CLIENTS}/CuratorLock.java"));
    let java = ["java", "-XX:TieredStopAtLevel=1", "-cp", &classes, &source];
    share(world, || Program::start(world, &java))
}

fn redis(world: &World) -> Result<(Connection, String)> {
    let client = redis::Client::open(format!("redis://{}?protocol=resp3", world.address()))?;
    Ok((client.get_connection()?, format!("dlock:{}", world.name)))
}

struct SetNx(Connection, String);

impl Stranger for SetNx {
    fn acquired(&mut self) -> Result<bool> {
        let set = cmd("SET").arg(&[&*self.1, "mine", "NX", "PX", "60000"]).query(&mut self.0)?;
        Ok(set)
    }

    fn release(mut self) -> Result<()> {
        let script = "return redis.call('GET', KEYS[1]) == 'mine' and redis.call('DEL', KEYS[1])";
        let deleted: bool = cmd("EVAL").arg(&[script, "1", &self.1]).query(&mut self.0)?;
        ensure!(deleted, "the stranger's key was altered");
        Ok(())
    }
}

fn set_nx_px(world: &World) -> Result<()> {
    share(world, || redis(world).map(|(connection, key)| SetNx(connection, key)))
}

/// Writes what Redisson's `RLock` writes, and like it asks again only when its channel says so.
struct Redisson {
    connection: Connection,
    key: String,
    pushes: std::sync::mpsc::Receiver<redis::PushInfo>,
    woken: bool,
}

impl Redisson {
    const FIELD: &str = "5f1c9a52-7d3e-4b8a-9c60-2e4f6a8b0d17:1";

    fn start(world: &World) -> Result<Self> {
        let (mut connection, key) = redis(world)?;
        let (sender, pushes) = std::sync::mpsc::channel();
        connection.set_push_sender(sender);
        connection.subscribe_resp3(Self::channel(&key))?;
        Ok(Self { connection, key, pushes, woken: true })
    }

    fn channel(key: &str) -> String {
        format!("redisson_lock__channel:{{{key}}}")
    }
}

impl Stranger for Redisson {
    fn acquired(&mut self) -> Result<bool> {
        // The reply comes after any message that is on its way.
        cmd("PING").exec(&mut self.connection)?;
        let mut messages = self.pushes.try_iter().filter_map(Msg::from_push_info);
        self.woken |= messages.any(|message| message.get_payload_bytes() == b"0");
        if !std::mem::take(&mut self.woken) {
            return Ok(false);
        }
        // HEXISTS is its test for re-entry, and fails on any key but a hash.
        let script = "if redis.call('EXISTS', KEYS[1]) == 1 then
                return redis.call('HEXISTS', KEYS[1], ARGV[1])
            end
            redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
            return redis.call('PEXPIRE', KEYS[1], 60000)";
        Ok(cmd("EVAL").arg(&[script, "1", &self.key, Self::FIELD]).query(&mut self.connection)?)
    }

    fn release(mut self) -> Result<()> {
        let fields: Vec<(String, u8)> = self.connection.hgetall(&self.key)?;
        ensure!(fields == [(Self::FIELD.into(), 1)], "the stranger's hash was altered: {fields:?}");
        let () = self.connection.del(&self.key)?;
        Ok(self.connection.publish(Self::channel(&self.key), 0)?)
    }
}

fn redisson_format(world: &World) -> Result<()> {
    let world = &world.with("wake_redisson=true");
    share(world, || Redisson::start(world))
}

struct Row<'a>(&'a World);

impl Stranger for Row<'_> {
    fn acquired(&mut self) -> Result<bool> {
        let insert = format!(
            "INSERT INTO distributed_lock (unique_mutex, holder_id) VALUES ('{}', 'mine')",
            self.0.name
        );
        match self.0.admin(&["-e", &insert]) {
            Err(error) if format!("{error:#}").contains("Duplicate entry") => Ok(false),
            inserted => inserted.map(|_| true),
        }
    }

    fn release(self) -> Result<()> {
        let delete = format!(
            "DELETE FROM distributed_lock WHERE unique_mutex = '{}' AND holder_id = 'mine';
             SELECT ROW_COUNT()",
            self.0.name
        );
        ensure!(self.0.admin(&["-e", &delete])?.trim() == "1", "the stranger's row was altered");
        Ok(())
    }
}

fn insert_and_delete(world: &World) -> Result<()> {
    share(world, || Ok(Row(world)))
}
