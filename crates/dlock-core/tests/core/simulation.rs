//! Clients contend over a hostile network, in thousands of seeded schedules.
//!
//! `DLOCK_SEED` replays one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dlock_core::memory::Memory;
use dlock_core::{Builder, ErrorKind, Grant, Locks, Mode};
use fastrand::Rng;
use futures_util::{StreamExt, future::join_all};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::network::{Fate, Network, T};

const SCHEDULES: u64 = 3000;
const NAMES: [&str; 3] = ["a", "b", "permits"];

/// Every grant so far. Validity never resumes, so two guards that were ever valid at once were so
/// when the later one was made.
#[derive(Default)]
struct History {
    grants: Vec<(&'static str, Mode, Grant)>,
    losses: usize,
}

impl History {
    fn record(&mut self, name: &'static str, mode: Mode, grant: Grant) {
        let earlier = self.grants.iter().filter(|(other, ..)| *other == name);
        let valid = earlier.clone().filter(|(.., grant)| grant.is_held()).map(|(_, mode, _)| *mode);
        assert!(mode.admits(valid).unwrap(), "two holders of {name}");
        for (_, other, before) in earlier {
            let conflict = mode == Mode::Exclusive || *other == Mode::Exclusive;
            assert!(!conflict || before.token() < grant.token(), "the token of {name} fell");
        }
        self.grants.push((name, mode, grant));
    }
}

/// Mostly short, sometimes longer than the lease.
fn span(rng: &mut Rng) -> Duration {
    T.mul_f64(2.5 * rng.f64().powi(6))
}

fn hostile(mut rng: Rng) -> impl FnMut() -> Fate {
    let mut outage = (Instant::now(), Fate::SILENT);
    move || {
        let usual = Fate::delivered(Duration::from_millis(rng.u64(0..20)));
        match rng.u8(0..60) {
            _ if Instant::now() < outage.0 => outage.1,
            0 | 1 => {
                let one_way = Fate { back: Duration::MAX, ..usual };
                let kind = rng.choice([Fate::SILENT, Fate::REFUSED, one_way]).unwrap();
                outage = (Instant::now() + span(&mut rng) * 2, kind);
                kind
            }
            2..5 => Fate { reset: true, ..usual },
            5..8 => Fate { reset: true, arrivals: [Some(span(&mut rng)), None], ..usual },
            8..11 => Fate { arrivals: [Some(span(&mut rng)), None], ..usual },
            11..14 => Fate { back: span(&mut rng), ..usual },
            14..17 => Fate { arrivals: [usual.arrivals[0], Some(span(&mut rng))], ..usual },
            _ => usual,
        }
    }
}

async fn contend(locks: Locks, mut rng: Rng, history: Arc<Mutex<History>>) {
    for _ in 0..6 {
        let name = rng.choice(NAMES).unwrap();
        let patience = [Duration::ZERO, span(&mut rng), Duration::MAX][rng.usize(0..3)];
        let mut lock = locks.rw_lock(name);
        match rng.u8(0..8) {
            0 => lock = lock.hold_at_most(span(&mut rng) + Duration::from_millis(50)),
            1 => lock = lock.hold_at_least(span(&mut rng)),
            _ => {}
        }
        let mode = match name {
            "permits" => Mode::Permit(2.try_into().unwrap()),
            _ => rng.choice([Mode::Exclusive, Mode::Exclusive, Mode::Shared]).unwrap(),
        };
        let call = async {
            match mode {
                Mode::Exclusive if patience == Duration::MAX => lock.write().await.map(Some),
                Mode::Exclusive => lock.try_write_for(patience).await,
                Mode::Shared => lock.try_read_for(patience).await,
                Mode::Permit(_) => locks.semaphore(name, 2).try_acquire_for(patience).await,
            }
        };
        let (start, cancel) = (Instant::now(), rng.u8(0..4) == 0);
        let result = timeout(if cancel { span(&mut rng) } else { T * 1000 }, call).await;
        assert!(cancel || result.is_ok(), "a wait never ended");
        assert!(start.elapsed().saturating_sub(patience) <= T / 2, "a try overstayed");
        assert!(!patience.is_zero() || start.elapsed() <= T / 4, "try_lock took over T/4");
        match result {
            Ok(Ok(Some(guard))) => {
                history.lock().unwrap().record(name, mode, guard.grant());
                let lost = timeout(span(&mut rng), guard.lost()).await.is_ok();
                history.lock().unwrap().losses += usize::from(lost);
                if rng.bool() {
                    let unlocked = guard.unlock().await.map_err(|error| error.kind());
                    assert!(!lost || unlocked == Err(ErrorKind::Lost), "a loss went unreported");
                }
            }
            Ok(Err(error)) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
            _ => {}
        }
    }
}

async fn schedule(mut rng: Rng) -> (usize, usize) {
    let (store, history) = (Memory::new(), Arc::new(Mutex::new(History::default())));
    let (mut clients, mut tasks) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let network = Network::to(&store);
        network.set(hostile(rng.fork()));
        let locks = network.client().await;
        tasks.extend(
            [(); 2].map(|()| tokio::spawn(contend(locks.clone(), rng.fork(), history.clone()))),
        );
        clients.push((network, locks));
    }
    join_all(tasks).await.into_iter().for_each(Result::unwrap);

    clients.iter().for_each(|(network, _)| network.heal());
    // The latest copy of a request arrives within 2.5 T, and what it stores lasts one T more.
    sleep(T * 4).await;
    let fresh = Builder::new(store).connect().await.unwrap();
    assert_eq!(fresh.list("").count().await, 0, "a claim was left behind");
    clients.iter().for_each(|(network, _)| drop(network.sent()));
    sleep(T).await;
    for (network, locks) in clients {
        assert!(network.sent().is_empty(), "an idle client sent requests");
        locks.close().await.unwrap();
    }
    fresh.close().await.unwrap();
    sleep(T).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "a task was left behind");
    let history = history.lock().unwrap();
    (history.grants.len(), history.losses)
}

#[test]
fn no_schedule_gives_two_holders_a_falling_token_or_an_orphan() {
    let chosen = std::env::var("DLOCK_SEED").ok().map(|seed| seed.parse().unwrap());
    let (mut grants, mut losses) = (0, 0);
    for seed in chosen.map_or(0..SCHEDULES, |seed| seed..seed + 1) {
        let run = || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(schedule(Rng::with_seed(seed)))
        };
        let counts = std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("DLOCK_SEED={seed}"));
        (grants, losses) = (grants + counts.0, losses + counts.1);
    }
    println!("{grants} grants, {losses} of them lost");
    assert!(chosen.is_some() || grants > 30_000 && losses > 300, "the schedules are too tame");
}
