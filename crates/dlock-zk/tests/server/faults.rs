//! Refusals, nodes that are changed by hand, and sessions that end or move.

use std::time::Duration;

use anyhow::{Context, Result};
use dlock_conformance::proxy::{Direction, Proxy};
use dlock_conformance::server::Setup;
use dlock_zk::ErrorKind;
use dlock_zk::zookeeper_client::{Acls, CreateMode};
use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;

use crate::{LONG, PERSISTENT, ask, connect, enqueue, eventually, soon, start, stranger};

#[tokio::test]
async fn a_refusal_names_its_cause_and_spares_the_rest_of_the_batch() -> Result<()> {
    let setup = Setup::named("zk")?.with_args(["-Dzookeeper.enforceQuota=true"]);
    let servers = setup.start().await?;
    let (zk, locks) = (stranger(&servers).await?, connect(&servers, LONG).await?);
    zk.mkdir("/dlock/full", &PERSISTENT).await?;
    zk.mkdir("/dlock/standing", &PERSISTENT).await?;
    zk.create("/dlock/read-only", b"", &CreateMode::Persistent.with_acls(Acls::anyone_read()))
        .await?;
    zk.create("/dlock/leaf", b"", &CreateMode::Ephemeral.with_acls(Acls::anyone_all())).await?;
    servers.admin(0, &["setquota", "-N", "1", "/dlock/full"]).await?;

    let cases = [
        ("first", None),
        ("read-only", Some((ErrorKind::Denied, "lacks a right"))),
        ("standing", None),
        ("full", Some((ErrorKind::Denied, "quota"))),
        ("leaf", Some((ErrorKind::InvalidInput, "ephemeral"))),
        ("last", None),
    ];
    let mutexes = cases.map(|(name, _)| locks.mutex(name));
    let answers = join_all(mutexes.iter().map(|mutex| mutex.try_lock())).await;
    for ((name, refusal), answer) in cases.into_iter().zip(answers) {
        match refusal {
            None => answer?.context(name)?.unlock().await?,
            Some((kind, cause)) => {
                let error = answer.expect_err(name);
                assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_waiter_that_was_deleted_with_the_holder_queues_again() -> Result<()> {
    let servers = start().await?;
    let (zk, locks) = (stranger(&servers).await?, connect(&servers, LONG).await?);
    let _holder = locks.mutex("a").lock().await?;
    let deleted = enqueue(&connect(&servers, LONG).await?, "a").await?;
    let next = enqueue(&connect(&servers, LONG).await?, "a").await?;
    let queue = locks.status("a").await?;

    let mut multi = zk.new_multi_writer();
    for entry in [&queue[1], &queue[0]] {
        multi.add_delete(&format!("/dlock/a/{}", entry.id), None)?;
    }
    multi.commit().await?;
    let guard = soon("the next waiter", next).await???;
    eventually("a new claim", async || Ok(locks.status("a").await?.len() == 2)).await?;
    assert!(!deleted.is_finished());
    let token = guard.token();
    guard.unlock().await?;
    assert!(soon("the deleted waiter", deleted).await???.token() > token);
    Ok(())
}

#[tokio::test]
async fn a_session_is_resumed_while_it_may_hold_and_then_replaced() -> Result<()> {
    let servers = start().await?;
    let (zk, proxy) = (stranger(&servers).await?, Proxy::start(&servers.addresses())?);
    let url = format!("{}?ttl=3s", servers.url_via(proxy.addresses()));
    let (locks, observer) = (dlock_zk::connect(&url).await?, connect(&servers, LONG).await?);
    let session = async |name| {
        let id = observer.status(name).await?.remove(0).id;
        anyhow::Ok(zk.get_data(&format!("/dlock/{name}/{id}")).await?.1.ephemeral_owner)
    };

    let kept = locks.mutex("kept").lock().await?;
    let first = session("kept").await?;
    proxy.drop_reply();
    let adopted = locks.mutex("adopted").lock().await?;
    assert_eq!(proxy.counts().intercepted, 1);
    assert_eq!((session("adopted").await?, observer.status("adopted").await?.len()), (first, 1));
    assert!(kept.is_held());

    // Each handshake still reaches the server, and would keep the session alive.
    proxy.silence(Direction::Replies);
    let successor = soon("the session to end", observer.mutex("kept").lock()).await??;
    assert!(!kept.is_held() && !adopted.is_held());
    // The server is out of reach, and is not asked.
    assert_eq!(soon("unlock", kept.unlock()).await?.unwrap_err().kind(), ErrorKind::Lost);
    proxy.heal();
    let _again = soon("a new session", locks.mutex("adopted").lock()).await??;
    assert_ne!(session("adopted").await?, first);
    assert!(successor.is_held());
    Ok(())
}

#[tokio::test]
async fn a_client_recovers_when_reconnecting_takes_most_of_a_calls_time() -> Result<()> {
    let servers = start().await?;
    let proxy = Proxy::start(&servers.addresses())?;
    let locks =
        dlock_zk::connect(&format!("{}?ttl=5s", servers.url_via(proxy.addresses()))).await?;
    let guards = [locks.mutex("a").lock().await?, locks.mutex("b").lock().await?];
    let observer = connect(&servers, LONG).await?;
    let mut dials = Vec::new();
    // A call may take 1 s. A new connection takes four round trips, and the release a fifth.
    for (guard, one_way) in guards.into_iter().zip([0, 110]) {
        let (name, before) = (guard.name().to_owned(), proxy.counts().connections);
        proxy.delay(Duration::from_millis(one_way));
        proxy.reset();
        drop(guard);
        eventually("the release", async || Ok(observer.status(&name).await?.is_empty())).await?;
        sleep(Duration::from_millis(500)).await;
        dials.push(proxy.counts().connections - before);
    }
    assert_eq!(dials[0], dials[1], "the slow link cost another connection");
    Ok(())
}

#[tokio::test]
async fn the_server_can_restart_after_a_client_with_over_1_mib_of_paths_has_died() -> Result<()> {
    const CLAIMS: usize = 1400;
    // By default the log may hold twice `jute.maxbuffer`, which would only make this slower.
    let setup = Setup::named("zk")?.with_args(["-Dzookeeper.jute.maxbuffer.extrasize=1024"]);
    let servers = setup.start().await?;
    let (proxy, observer) = (Proxy::start(&servers.addresses())?, connect(&servers, LONG).await?);
    let url = format!("{}?ttl=8s", servers.url_via(proxy.addresses()));
    let locks = dlock_zk::connect(&url).await?;
    // Escaping triples each space.
    let mutexes: Vec<_> = (0..CLAIMS).map(|name| locks.mutex(format!("{name:255}"))).collect();
    let guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await?;
    let listed = async || anyhow::Ok(observer.list("").try_collect::<Vec<_>>().await?.len());
    assert_eq!(listed().await?, CLAIMS);
    assert!(guards.iter().all(|guard| guard.is_held()));

    proxy.refuse();
    let ended = async || Ok(ask(&servers, 0, "mntr").await?.contains("zk_ephemerals_count\t0\n"));
    guards[0].lost().await;
    eventually("the sessions to end", ended).await?;
    servers.restart(0).await?;
    assert_eq!(listed().await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_holder_moves_off_a_follower_that_is_cut_off() -> Result<()> {
    let servers = Setup::named("zk-cluster")?.start().await?;
    let leader = servers.leader().await?;
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    let [a, b] = followers.map(|member| servers.addresses()[member]);
    let locks = dlock_zk::connect(&format!("zk://{a},{b}?ttl=4s")).await?;
    let guard = locks.mutex("a").lock().await?;

    let on_first = ask(&servers, followers[0], "cons").await?.contains("sid=");
    let member = followers[usize::from(!on_first)];
    if servers.can_isolate() {
        servers.isolate(member).await?
    } else {
        servers.pause(member).await?
    }
    sleep(Duration::from_secs(5)).await;
    assert!(guard.is_held());
    Ok(guard.unlock().await?)
}
