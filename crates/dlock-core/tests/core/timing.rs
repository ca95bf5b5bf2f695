//! The promises that name a time, to the millisecond.

use std::time::Duration;

use dlock_core::memory::Memory;
use dlock_core::{ErrorKind, LossReason};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::network::{Fate, Network, T};

#[tokio::test(start_paused = true)]
async fn an_outage_of_a_quarter_lease_costs_no_lock_whenever_it_starts() {
    for fate in [Fate::SILENT, Fate::REFUSED] {
        for step in 0..50 {
            let network = Network::to(&Memory::new());
            let guard = network.client().await.mutex("a").lock().await.unwrap();
            sleep(T * step / 100).await;
            network.set(move || fate);
            sleep(T / 4).await;
            network.heal();
            sleep(T).await;
            assert!(guard.is_held(), "{fate:?} from {step}% of T");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn validity_counts_from_when_the_request_was_sent() {
    let network = Network::to(&Memory::new());
    network.set(|| Fate { back: T / 8, ..Fate::delivered(Duration::ZERO) });
    let guard = network.client().await.mutex("a").lock().await.unwrap();
    assert!(guard.valid_for() < T - T / 8);
}

#[tokio::test(start_paused = true)]
async fn every_wait_ends_as_unavailable_soon_after_an_outage_of_one_lease() {
    for fate in [Fate::SILENT, Fate::REFUSED] {
        let network = Network::to(&Memory::new());
        let mutex = network.client().await.mutex("a");
        network.set(move || fate);
        let start = Instant::now();
        let wait = async |_| (mutex.lock().await.unwrap_err().kind(), start.elapsed());
        for (kind, took) in join_all((0..200).map(wait)).await {
            assert_eq!(kind, ErrorKind::Unavailable);
            assert!(T <= took && took <= T * 8 / 5, "{fate:?}: {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_in_a_silent_outage_is_not_busy() {
    let network = Network::to(&Memory::new());
    let mutex = network.client().await.mutex("a");
    let _guard = mutex.lock().await.unwrap();
    let cut = async {
        sleep(T / 20).await;
        network.set(|| Fate::SILENT);
    };
    let (result, ()) = tokio::join!(mutex.try_lock_for(T / 10), cut);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_closed_client_keeps_its_claim_until_the_validity_ends() {
    let store = Memory::new();
    let (locks, other) = (Network::to(&store).client().await, Network::to(&store).client().await);
    let (guard, next) = (locks.mutex("a").lock().await.unwrap(), other.mutex("a"));
    let safe_until = Instant::now() + guard.valid_for();
    let wait = async { (next.lock().await.unwrap(), Instant::now()) };
    let (closed, reason, (_next, granted)) = tokio::join!(locks.close(), guard.lost(), wait);
    assert_eq!((closed.ok(), reason), (Some(()), LossReason::Closed));
    assert!(granted >= safe_until);
}

#[tokio::test(start_paused = true)]
async fn close_gives_up_on_a_dead_server_and_says_so() {
    let network = Network::to(&Memory::new());
    let locks = network.client().await;
    let guard = locks.mutex("a").lock().await.unwrap();
    network.set(|| Fate::SILENT);
    drop(guard);
    let start = Instant::now();
    assert_eq!(locks.close().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(start.elapsed() <= T / 2);
}
