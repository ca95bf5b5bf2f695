//! Resharding. The group `failover` has the loss of members.

use anyhow::Result;
use dlock_redis::ErrorKind::InvalidInput;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::{Admin, TTL, connect, enqueue, expect_error, soon, start, take};

#[tokio::test]
async fn holders_and_waiters_carry_on_while_their_slot_moves() -> Result<()> {
    let servers = start("redis-cluster").await?;
    let plain = format!("redis://{}", servers.addresses()[0]);
    expect_error(dlock_redis::connect(&plain).await, InvalidInput, "redis+cluster://")?;

    let admins = try_join_all((0..3).map(|member| Admin::of(&servers, member))).await?;
    let (source, target) = (&admins[0], &admins[1]);
    let slot: String = source.ask::<u16>(&["CLUSTER", "KEYSLOT", "b"]).await?.to_string();
    let source_id: String = source.ask(&["CLUSTER", "MYID"]).await?;
    let target_id: String = target.ask(&["CLUSTER", "MYID"]).await?;
    let nodes: String = source.ask(&["CLUSTER", "NODES"]).await?;
    let line = nodes.lines().find(|line| line.starts_with(&target_id)).unwrap_or_default();
    let address: Vec<_> = line.split([' ', ':', '@']).skip(1).take(2).map(str::as_bytes).collect();
    let migrate = async |key: &[u8]| {
        source.run(&[b"MIGRATE", address[0], address[1], key, b"0", b"5000"]).await
    };

    let locks = connect(&servers.url(), "restart_grace=0&ttl=2s").await?;
    let mut held = Vec::new();
    for name in ["{b}early", "{b}late"] {
        held.push((take(&locks, name).await?, enqueue(&locks, name, 2).await?));
    }
    let leaving = (take(&locks, "{b}leaving").await?, enqueue(&locks, "{b}leaving", 2).await?);

    target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]).await?;
    source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]).await?;
    migrate(b"dlock:{b}early").await?;
    held.push((take(&locks, "{b}new").await?, enqueue(&locks, "{b}new", 2).await?));
    leaving.0.unlock().await?;
    soon("a hand-off half-way", leaving.1).await???.unlock().await?;
    sleep(TTL * 5 / 4).await;

    for key in source.ask::<Vec<Vec<u8>>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "99"]).await? {
        migrate(&key).await?;
    }
    for admin in [target, source] {
        admin.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]).await?;
    }
    for (guard, waiter) in held {
        let token = guard.token();
        guard.unlock().await?;
        assert!(soon("the waiter", waiter).await???.token() > token);
    }
    Ok(())
}
