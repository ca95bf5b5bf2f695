//! The outside hand for MariaDB with semi-synchronous replication: what MHA or orchestrator would do.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use super::words;
use crate::server::node::Node;
use crate::server::probe::eventually;
use crate::server::{PASSWORD, Servers};

/// Every member starts read-only and detached, and is then told its role.
pub(super) fn options(member: usize) -> Vec<String> {
    let id = member + 1;
    words![
        "--server-id={id}",
        "--read-only",
        "--skip-slave-start",
        "--log-bin=bin",
        "--relay-log=relay",
        "--log-slave-updates",
        "--binlog-format=ROW",
        "--sync-binlog=1",
        "--slave-net-timeout=4",
        // A commit stays invisible until a replica has it, and never gives up waiting for one.
        "--rpl-semi-sync-master-wait-point=AFTER_SYNC",
        "--rpl-semi-sync-master-timeout=4294967295",
        "--rpl-semi-sync-master-wait-no-slave=ON",
        "--rpl-semi-sync-slave-kill-conn-timeout=1",
    ]
}

pub(super) async fn assemble(servers: &Servers) -> Result<()> {
    let user =
        format!("SET sql_log_bin = 0; GRANT ALL ON *.* TO replica IDENTIFIED BY '{PASSWORD}'");
    try_join_all((0..servers.members()).map(|member| sql(servers, member, &user))).await?;
    lead(servers).await
}

pub(super) async fn rejoin(servers: &Servers, member: usize) -> Result<()> {
    if member == servers.appointed() {
        lead(servers).await
    } else if servers.healthy().contains(&servers.appointed()) {
        follow(servers, member).await
    } else {
        // `lead` attaches it, once there is a primary again.
        Ok(())
    }
}

pub(super) async fn promote(servers: &Servers) -> Result<()> {
    let old = servers.appointed();
    let replicas = healthy_replicas(servers);
    ensure!(
        replicas.len() == 2,
        "a promotion needs both replicas: either may hold the only copy of a commit"
    );
    if servers.healthy().contains(&old) {
        sql(servers, old, "SET GLOBAL read_only = ON").await?;
    }
    let received = try_join_all(replicas.iter().map(|&member| drain(servers, member))).await?;
    let (_, new) = received.into_iter().zip(replicas).max().context("there is no replica")?;
    sql(servers, new, "STOP SLAVE; RESET SLAVE ALL").await?;
    servers.appoint(new);
    lead(servers).await
}

/// Stops a replica acknowledging, lets it apply what it has, and gives the number of its last commit.
async fn drain(servers: &Servers, member: usize) -> Result<u64> {
    sql(servers, member, "STOP SLAVE IO_THREAD").await?;
    let position = replica_status(servers, member, "Gtid_IO_Pos").await?.unwrap_or_default();
    let Some((_, sequence)) = position.rsplit_once('-') else { return Ok(0) };
    let waited =
        sql(servers, member, &format!("SELECT MASTER_GTID_WAIT('{position}', 60)")).await?;
    ensure!(waited == "0", "member {member} did not apply its relay log:\n{}", servers.log(member));
    Ok(sequence.parse()?)
}

/// Attaches the replicas to the appointed primary, and opens it for writes.
async fn lead(servers: &Servers) -> Result<()> {
    let primary = servers.appointed();
    sql(servers, primary, "SET GLOBAL rpl_semi_sync_master_enabled = ON").await?;
    try_join_all(healthy_replicas(servers).into_iter().map(|member| follow(servers, member)))
        .await?;
    sql(servers, primary, "SET GLOBAL read_only = OFF").await.map(drop)
}

async fn follow(servers: &Servers, member: usize) -> Result<()> {
    let Node { ip, port, .. } = servers.node(servers.appointed());
    if replica_status(servers, member, "Master_Port").await?.is_none() {
        copy_primary(servers, member).await?;
    }
    let attach = format!(
        "STOP SLAVE;
         SET GLOBAL rpl_semi_sync_master_enabled = OFF, GLOBAL rpl_semi_sync_slave_enabled = ON;
         CHANGE MASTER TO MASTER_HOST = '{ip}', MASTER_PORT = {port}, MASTER_USER = 'replica',
             MASTER_PASSWORD = '{PASSWORD}', MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1;
         START SLAVE"
    );
    sql(servers, member, &attach).await?;
    eventually("replication", || async {
        let running = replica_status(servers, member, "Slave_IO_Running").await?;
        ensure!(
            running.as_deref() == Some("Yes"),
            "member {member} logged:\n{}",
            servers.log(member)
        );
        Ok(())
    })
    .await
}

/// Replaces a member's data with the primary's. An old primary may have commits that no replica got.
async fn copy_primary(servers: &Servers, member: usize) -> Result<()> {
    if sql(servers, member, "SELECT @@read_only").await? == "0" {
        // Its commits wait for ever. Anything gentler than a kill would report them as done.
        servers.relaunch(member).await?;
    }
    let Node { ip, port, .. } = servers.node(servers.appointed());
    let dump = words![
        "mariadb-dump",
        "--no-defaults",
        "--host={ip}",
        "--port={port}",
        "--user=replica",
        "--password={PASSWORD}",
        "--single-transaction",
        "--master-data",
        "--gtid",
        "--add-drop-database",
        "--result-file=dump.sql",
        "--databases",
        "dlock",
    ];
    servers.exec(member, &dump).await?;
    let load = "RESET MASTER; SET sql_log_bin = 0;\nsource dump.sql";
    sql(servers, member, load).await.map(drop)
}

fn healthy_replicas(servers: &Servers) -> Vec<usize> {
    servers.healthy().into_iter().filter(|&member| member != servers.appointed()).collect()
}

/// A field of SHOW SLAVE STATUS, or `None` if the member is not a replica.
async fn replica_status(servers: &Servers, member: usize, field: &str) -> Result<Option<String>> {
    let status =
        servers.admin(member, &["--column-names", "--vertical", "-e", "SHOW SLAVE STATUS"]).await?;
    let mut fields = status.lines().filter_map(|line| line.split_once(':'));
    Ok(fields.find(|(name, _)| name.trim() == field).map(|(_, value)| value.trim().to_owned()))
}

async fn sql(servers: &Servers, member: usize, statements: &str) -> Result<String> {
    Ok(servers.admin(member, &["-e", statements]).await?.trim().to_owned())
}
