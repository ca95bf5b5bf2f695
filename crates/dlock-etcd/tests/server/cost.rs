//! Requests, as the server counts them.

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const REQUESTS: &str = "grpc_server_msg_received_total";
const WATCHES: &str = "etcd_debugging_mvcc_watcher_total";
const EVENTS: &str = "etcd_debugging_mvcc_events_total";

impl Etcd {
    /// The sum of a metric over its labels.
    async fn metric(&self, name: &str) -> Result<u64> {
        let mut socket = TcpStream::connect(self.servers.addresses()[0]).await?;
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        let mut page = String::new();
        socket.read_to_string(&mut page).await?;
        let lines = page.lines().filter(|line| line.starts_with(name));
        let values = lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("no metric {name}"))
    }

    /// A metric, once it has stopped moving.
    async fn settled(&self, name: &str) -> Result<u64> {
        let mut last = u64::MAX;
        let is_still = async || {
            sleep(Duration::from_millis(200)).await;
            Ok(std::mem::replace(&mut last, self.metric(name).await?) == last)
        };
        until("the requests to stop", is_still).await?;
        Ok(last)
    }
}

#[tokio::test]
async fn a_lock_an_unlock_and_a_hand_off_take_one_request_each() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let (first, second) = (etcd.client(LONG).await?, etcd.client(LONG).await?);
    let before = etcd.metric(REQUESTS).await?;
    first.mutex("a").lock().await?.unlock().await?;
    assert_eq!(etcd.metric(REQUESTS).await? - before, 2);

    let guard = first.mutex("a").lock().await?;
    let waiter = enqueue(&second, "a").await?;
    until("the watch", async || Ok(etcd.metric(WATCHES).await? == 1)).await?;
    let before = etcd.settled(REQUESTS).await?;
    guard.unlock().await?;
    let _guard = granted(waiter).await?;
    assert_eq!(etcd.metric(REQUESTS).await? - before, 1);
    until("the watch to end", async || Ok(etcd.metric(WATCHES).await? == 0)).await
}

#[tokio::test]
async fn a_renewal_round_takes_a_keep_alive_and_a_read_for_63_claims() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let locks = etcd.client("ttl=20s").await?;
    let lock = async |n: u32| locks.mutex(n.to_string()).lock().await;
    let _guards = try_join_all((0..630).map(lock)).await?;
    let before = etcd.metric(REQUESTS).await?;
    until("the round", async || Ok(etcd.metric(REQUESTS).await? > before)).await?;
    assert_eq!(etcd.settled(REQUESTS).await? - before, 11);
    Ok(())
}

#[tokio::test]
async fn a_release_reaches_only_the_front_of_a_long_queue() -> Result<()> {
    let etcd = Etcd::start(&[]).await?;
    let mut guard = etcd.client(LONG).await?.mutex("a").lock().await?;
    let mut waiters = Vec::new();
    for _ in 0..70 {
        waiters.push(enqueue(&etcd.client(LONG).await?, "a").await?);
    }
    // It is the marker of the waiter 17 places behind, which must find another.
    waiters.remove(45).abort();
    etcd.settled(REQUESTS).await?;

    let before = etcd.settled(EVENTS).await?;
    for (place, waiter) in waiters.into_iter().enumerate() {
        assert!(!waiter.is_finished(), "waiter {place} went out of turn");
        guard.unlock().await?;
        guard = granted(waiter).await?;
        if place == 0 {
            assert_eq!(etcd.settled(EVENTS).await? - before, 32);
        }
    }
    Ok(())
}
