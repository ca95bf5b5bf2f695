//! The group `failover`: a replicated set-up loses a member while locks are held and awaited.
//!
//! Across each loss no two guards are valid at once, tokens rise, and the same clients carry on,
//! both while the member is away and after it is back.

mod front;
mod outage;
mod scene;

use anyhow::{Result, ensure};

pub(crate) use self::front::Front;
pub(crate) use self::outage::Outage;
use self::scene::Scene;
use crate::harness::{Case, Context, Load, case, skip};

pub(crate) fn cases() -> Vec<Case> {
    let cases = [
        case!(Recovery, each_other_member_dies_in_turn),
        case!(Recovery, the_leader_dies),
        case!(Recovery, the_leader_freezes_and_wakes_deposed),
        case!(Recovery, the_leader_is_isolated_with_a_holder),
        case!(Recovery, another_member_is_isolated_with_a_holder),
        case!(Recovery, a_replica_is_promoted_beside_a_healthy_primary),
    ];
    cases.map(|case| case.load(Load::Heavy)).into()
}

async fn each_other_member_dies_in_turn(cx: &Context) -> Result<()> {
    need_spare_member(cx)?;
    replicated(cx, async |scene| {
        let servers = scene.front.servers;
        let leader = servers.leader().await?;
        for member in (0..servers.members()).filter(|member| *member != leader) {
            lose(scene, Outage::Kill, member).await?;
        }
        Ok(())
    })
    .await
}

async fn the_leader_dies(cx: &Context) -> Result<()> {
    lose_one(cx, Outage::Kill, 0).await
}

async fn the_leader_freezes_and_wakes_deposed(cx: &Context) -> Result<()> {
    lose_one(cx, Outage::Pause, 0).await
}

async fn the_leader_is_isolated_with_a_holder(cx: &Context) -> Result<()> {
    lose_one(cx, Outage::Isolate, 0).await
}

async fn another_member_is_isolated_with_a_holder(cx: &Context) -> Result<()> {
    need_spare_member(cx)?;
    lose_one(cx, Outage::Isolate, 1).await
}

async fn a_replica_is_promoted_beside_a_healthy_primary(cx: &Context) -> Result<()> {
    let setup = cx.setup()?;
    if setup.replicated() && !["mysql-semisync", "redis-replica"].contains(&setup.name()) {
        return Err(skip("the servers choose their own leader"));
    }
    replicated(cx, async |scene| {
        let old = scene.front.servers.leader().await?;
        scene.endure(("demote member", old), false, depose(scene, old), async { Ok(()) }).await
    })
    .await
}

/// A primary cannot tell whether its only replica is dead or was promoted.
fn need_spare_member(cx: &Context) -> Result<()> {
    let setup = cx.setup()?;
    if setup.replicated() && setup.members() < 3 {
        return Err(skip("a primary grants nothing while its only replica is away"));
    }
    Ok(())
}

async fn replicated(
    cx: &Context,
    script: impl AsyncFnOnce(&Scene<'_>) -> Result<()>,
) -> Result<()> {
    if !cx.setup()?.replicated() {
        return Err(skip("the set-up has no replication"));
    }
    Scene::play(cx, script).await
}

/// Loses the member that comes `offset` places after the leader.
async fn lose_one(cx: &Context, outage: Outage, offset: usize) -> Result<()> {
    replicated(cx, async |scene| {
        let servers = scene.front.servers;
        if outage == Outage::Isolate && !servers.can_isolate() {
            return Err(skip("only containers can be isolated"));
        }
        lose(scene, outage, (servers.leader().await? + offset) % servers.members()).await
    })
    .await
}

async fn lose(scene: &Scene<'_>, outage: Outage, member: usize) -> Result<()> {
    let servers = scene.front.servers;
    let leads = servers.leader().await? == member;
    let begin = async {
        outage.begin(servers, member).await?;
        if leads { depose(scene, member).await } else { Ok(()) }
    };
    let end = outage.end(servers, member);
    scene.endure((outage.name(), member), outage == Outage::Isolate, begin, end).await
}

async fn depose(scene: &Scene<'_>, old: usize) -> Result<()> {
    ensure!(scene.front.fail_over().await? != old, "member {old} is still the leader");
    Ok(())
}
