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

#[tokio::test(start_paused = true)]
async fn close_in_a_silent_outage_takes_no_longer_with_many_claims() {
    let network = Network::to(&Memory::new());
    let locks = network.client().await;
    let guards = locks.lock_all((0..5000).map(|number| number.to_string())).await.unwrap();
    network.set(|| Fate::SILENT);
    drop(guards);
    let start = Instant::now();
    assert!(locks.close().await.is_err());
    assert!(start.elapsed() <= T * 3 / 4, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_tries_on_one_name_all_get_an_answer() {
    let network = Network::to(&Memory::new());
    network.set(|| Fate::delivered(T / 1000));
    let mutex = network.client().await.mutex("a");
    let answers = join_all((0..500).map(|_| mutex.try_lock())).await;
    assert_eq!(answers.iter().filter(|answer| answer.as_ref().unwrap().is_some()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_is_not_busy_against_its_own_failed_try() {
    let network = Network::to(&Memory::new());
    let mutex = network.client().await.mutex("a");
    let mut fates = [Fate { reset: true, ..Fate::delivered(Duration::ZERO) }].into_iter();
    network.set(move || fates.next().unwrap_or(Fate::REFUSED));
    mutex.try_lock().await.unwrap_err();
    sleep(T / 10).await;
    network.heal();
    assert!(mutex.try_lock().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn each_call_of_an_owner_keeps_its_own_patience_in_an_outage() {
    let network = Network::to(&Memory::new());
    let locks = network.client().await;
    let mutex = locks.owner().mutex("a");
    network.set(|| Fate::REFUSED);
    let heal = async {
        sleep(T / 2).await;
        network.heal();
    };
    let (tried, waited, ()) = tokio::join!(biased; mutex.try_lock(), mutex.lock(), heal);
    assert!(tried.is_err() && waited.is_ok());

    let rival = locks.owner().mutex("a");
    let cut = async {
        sleep(T / 20).await;
        network.set(|| Fate::SILENT);
    };
    let (early, late, _, ()) =
        tokio::join!(rival.try_lock_for(T / 40), rival.try_lock_for(T / 10), rival.lock(), cut);
    assert!(early.unwrap().is_none());
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Unavailable);
}
