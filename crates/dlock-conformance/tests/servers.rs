//! The launcher's faults are real ones, or the cases that rely on them would prove nothing.
//!
//! It runs on the set-ups in `DLOCK_SETUPS`, and by default on `redis`.

use std::time::Duration;

use anyhow::{Result, ensure};
use dlock_conformance::server::{Servers, Setup};
use libtest_mimic::{Arguments, Trial};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

fn main() -> Result<()> {
    let mut trials =
        vec![trial("redis::launcher::servers_end_with_a_killed_owner".into(), killed_owner())];
    for name in std::env::var("DLOCK_SETUPS").unwrap_or("redis".into()).split(',') {
        trials.push(trial(
            format!("{name}::launcher::faults_take_effect_and_heal"),
            faults(Setup::named(name)?),
        ));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn trial(name: String, test: impl Future<Output = Result<()>> + Send + 'static) -> Trial {
    Trial::test(name, || {
        Ok(tokio::runtime::Runtime::new()?.block_on(test).map_err(|error| format!("{error:#}"))?)
    })
}

/// Changes something through the server's own client.
async fn write(servers: &Servers, member: usize) -> Result<String> {
    let args: &[&str] = match servers.setup().backend() {
        "redis" => &["SET", "b", "1"], // The key is in a cluster's first shard.
        "mysql" => &["-e", "CREATE TABLE IF NOT EXISTS t (a INT); INSERT INTO t VALUES (1)"],
        "etcd" => &["put", "a", "1"],
        _ => &["set", "/zookeeper", "1"],
    };
    servers.admin(member, args).await
}

async fn faults(setup: Setup) -> Result<()> {
    let servers = setup.start().await?;
    let mut leader = servers.leader().await?;
    write(&servers, leader).await?;

    servers.kill(leader).await?;
    let answer = timeout(Duration::from_secs(2), write(&servers, leader)).await;
    ensure!(!matches!(answer, Ok(Ok(_))), "a killed member answered");
    if setup.replicated() {
        let old = std::mem::replace(&mut leader, fail_over(&servers).await?);
        ensure!(leader != old, "a killed member leads");
        servers.restart(old).await?;
    } else {
        servers.restart(leader).await?;
    }
    write(&servers, leader).await?;

    if servers.can_isolate() {
        // Sentinel takes its time to turn the old primary into a replica; the other replica will do.
        // A cluster's shard has no other, so that one must catch up first.
        if setup.name() == "redis-cluster" {
            until(async || {
                servers.admin(leader, &["INFO"]).await.is_ok_and(|info| info.contains("online"))
            })
            .await?;
        }
        servers.isolate(leader).await?;
        let old = std::mem::replace(&mut leader, fail_over(&servers).await?);
        ensure!(leader != old, "an isolated member leads");
        servers.heal().await?;
        leader = servers.leader().await?;
        write(&servers, leader).await?;
    }

    servers.pause(leader).await?;
    let answer = timeout(Duration::from_secs(1), write(&servers, leader)).await;
    ensure!(answer.is_err(), "a paused member answered: {answer:?}");
    servers.resume(leader).await?;
    until(async || write(&servers, servers.leader().await.unwrap_or(leader)).await.is_ok()).await?;

    // With nothing broken, this is a planned switchover or nothing at all.
    leader = servers.fail_over().await?;
    servers.restart(leader).await?;
    until(async || write(&servers, servers.leader().await.unwrap_or(leader)).await.is_ok()).await?;

    let addresses = servers.addresses();
    drop(servers);
    for address in addresses {
        ensure!(TcpStream::connect(address).await.is_err(), "{address} outlived the drop");
    }
    Ok(())
}

/// Fails over, and shows that the new leader takes writes.
async fn fail_over(servers: &Servers) -> Result<usize> {
    let leader = servers.fail_over().await?;
    write(servers, leader).await?;
    Ok(leader)
}

async fn killed_owner() -> Result<()> {
    let mut owner = tokio::process::Command::new(env!("CARGO_BIN_EXE_dlock-serve"));
    let mut owner =
        owner.arg("redis").stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut url = String::new();
    BufReader::new(owner.stdout.take().expect("piped")).read_line(&mut url).await?;
    let address = url::Url::parse(&url)?.socket_addrs(|| None)?[0];
    TcpStream::connect(address).await?;
    owner.kill().await?;
    until(async || TcpStream::connect(address).await.is_err()).await
}

async fn until<F: Future<Output = bool>>(condition: impl Fn() -> F) -> Result<()> {
    let poll = async {
        while !condition().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    Ok(timeout(Duration::from_secs(60), poll).await?)
}
