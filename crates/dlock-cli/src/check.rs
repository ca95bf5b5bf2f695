//! `dlock check`: tries a set-up, and says what it gives.

use std::time::{Duration, Instant, UNIX_EPOCH};

use dlock_any::{Feature, Guard, Locks, Mutex, backend::Url};

use crate::connect::{connect, leave};
use crate::failure::{Failure, Result, UNAVAILABLE};
use crate::text;

const FEATURES: [(Feature, &str, &str); 5] = [
    (Feature::Order, "order", "waiters are served in order of arrival"),
    (Feature::Prompt, "prompt", "a release wakes the next waiter"),
    (Feature::Shared, "read locks", "run --shared"),
    (Feature::Permits, "semaphores", "run --permits"),
    (Feature::Inspection, "inspection", "status, list and revoke"),
];

pub(crate) async fn check(url: &str) -> Result<String> {
    let locks = connect(url).await?;
    let timing = try_out(&locks).await;
    leave(&locks).await;
    let (round_trip, cycle) = timing?;

    let (profile, ttl) = (locks.profile(), locks.ttl());
    let mut facts = vec![
        ("server", text::escape(&profile.server)),
        ("round trip", format!("{round_trip:.1?}")),
        ("test lock", format!("taken and released in {cycle:.1?}")),
        ("lease", format!("{ttl:?}, renewed every {:?}", ttl / 4)),
        ("exclusion", "yes: a second contender was refused".into()),
        ("fencing", "yes: the token rose".into()),
        ("told first", "yes: a holder that cannot renew is stopped before the next starts".into()),
        ("recovery", format!("yes: a dead holder blocks others for about {ttl:?}")),
    ];
    facts.extend(FEATURES.map(|(feature, name, meaning)| match profile.lacks(feature) {
        None => (name, format!("yes: {meaning}")),
        Some(reason) => (name, format!("no: {reason}")),
    }));
    facts.extend(risks(url)?.into_iter().map(|risk| ("risk", risk.into())));
    let rows: Vec<_> = facts.into_iter().map(|(name, fact)| [name.into(), fact]).collect();
    Ok(text::table(&rows))
}

/// What can break exclusion: on any server of this kind, and because the URL accepts it.
fn risks(url: &str) -> Result<Vec<&'static str>> {
    let mut url = Url::parse(url)?;
    let mut risks = vec![match url.scheme() {
        "mysql" | "mariadb" => "two may hold after the promotion of an asynchronous replica",
        "etcd" | "zk" | "zookeeper" => "two may hold, and tokens fall back, after a restore",
        _ => "two may hold if a server's clock jumps ahead",
    }];
    if url.take_duration("restart_grace")? == Some(Duration::ZERO) {
        risks.push("restart_grace=0: two may hold after a restart or a failover");
    }
    if url.take_bool("allow_eviction")? == Some(true) {
        risks.push("allow_eviction: two may hold when the server runs short of memory");
    }
    if url.take_bool("allow_lost_writes")? == Some(true) {
        risks.push("allow_lost_writes: two may hold after a crash or a failover");
    }
    Ok(risks)
}

/// Gives the time of the quickest request, and that of a lock with its unlock.
async fn try_out(locks: &Locks) -> Result<(Duration, Duration)> {
    let nanos = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let name = format!("dlock-check-{}-{nanos}", std::process::id());
    let mutex = locks.mutex(&name);

    let first = take(&mutex).await?;
    let token = first.token();
    if mutex.try_lock().await?.is_some() {
        return Err(broken("was granted twice"));
    }
    first.unlock().await?;

    let start = Instant::now();
    let second = take(&mutex).await?;
    if second.token() <= token {
        return Err(broken("got a token that did not rise"));
    }
    second.unlock().await?;
    let cycle = start.elapsed();

    let mut round_trip = cycle / 2;
    if locks.profile().lacks(Feature::Inspection).is_none() {
        for _ in 0..5 {
            let start = Instant::now();
            locks.status(&name).await?;
            round_trip = round_trip.min(start.elapsed());
        }
    }
    Ok((round_trip, cycle))
}

async fn take(mutex: &Mutex) -> Result<Guard> {
    mutex.try_lock().await?.ok_or_else(|| broken("was busy, though nobody holds it"))
}

fn broken(how: &str) -> Failure {
    Failure::new(UNAVAILABLE, format!("do not use this set-up: the test lock {how}"))
}
