//! How many requests each operation costs.

use dlock_core::backend::Op::{Enter, Renew, Withdraw};
use dlock_core::memory::Memory;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::network::{Fate, Network, T};

#[tokio::test(start_paused = true)]
async fn an_uncontended_lock_and_unlock_take_one_request_each_and_re_entry_none() {
    let network = Network::to(&Memory::new());
    let mutex = network.client().await.owner().mutex("a");
    let outer = mutex.lock().await.unwrap();
    mutex.lock().await.unwrap().unlock().await.unwrap();
    outer.unlock().await.unwrap();
    assert_eq!(network.sent(), [[Enter], [Withdraw]]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_guard_travels_with_the_next_lock() {
    let network = Network::to(&Memory::new());
    let mutex = network.client().await.mutex("a");
    drop(mutex.lock().await.unwrap());
    let _guard = mutex.try_lock().await.unwrap().expect("the release goes first");
    assert_eq!(network.sent(), [vec![Enter], vec![Withdraw, Enter]]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_sends_only_renewals_and_nothing_for_the_hand_off() {
    let store = Memory::new();
    let guard = Network::to(&store).client().await.mutex("a").lock().await.unwrap();
    let network = Network::to(&store);
    let mutex = network.client().await.mutex("a");
    let release = async {
        sleep(T + T / 8).await;
        drop(guard);
    };
    let (next, ()) = tokio::join!(mutex.lock(), release);
    assert!(next.unwrap().valid_for() >= T / 2);
    assert_eq!(network.sent(), [[Enter], [Renew], [Renew], [Renew], [Renew]]);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_round_takes_at_most_one_request_per_50_claims() {
    let network = Network::to(&Memory::new());
    let locks = network.client().await;
    let mutexes: Vec<_> = (0..1000).map(|n| locks.mutex(n.to_string())).collect();
    let _guards = try_join_all(mutexes.iter().map(|mutex| mutex.lock())).await.unwrap();
    network.sent();
    sleep(T * 3 / 8).await;
    let round = network.sent();
    assert_eq!(round.concat(), [Renew; 1000]);
    assert!(round.len() <= 1000 / 50 + 2, "{} requests", round.len());
}

#[tokio::test(start_paused = true)]
async fn retries_during_an_outage_are_bounded_and_end() {
    let network = Network::to(&Memory::new());
    let locks = network.client().await;
    let _guard = locks.mutex("a").lock().await.unwrap();
    network.set(|| Fate::REFUSED);
    sleep(T * 3).await;
    let sent = network.sent().len();
    assert!((10..100).contains(&sent), "{sent} requests");
    sleep(T).await;
    assert!(network.sent().is_empty());
}
