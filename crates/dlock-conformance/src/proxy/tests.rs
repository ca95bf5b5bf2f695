use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::{Direction, Proxy};

/// One connection through a proxy, from both of its ends.
struct Ends {
    client: TcpStream,
    server: TcpStream,
}

async fn connect() -> (Proxy, Ends) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(&[listener.local_addr().unwrap()]).unwrap();
    let client = TcpStream::connect(proxy.addresses()[0]).await.unwrap();
    (proxy, Ends { client, server: listener.accept().await.unwrap().0 })
}

async fn pass(from: &mut TcpStream, to: &mut TcpStream) -> Option<u8> {
    from.write_u8(7).await.unwrap();
    to.read_u8().await.ok()
}

async fn is_silent(stream: &mut TcpStream) -> bool {
    timeout(Duration::from_millis(100), stream.read_u8()).await.is_err()
}

#[tokio::test]
async fn silence_holds_one_direction_back_until_it_heals() {
    let (proxy, Ends { mut client, mut server }) = connect().await;
    proxy.silence(Direction::Replies);
    assert_eq!(pass(&mut client, &mut server).await, Some(7));
    server.write_u8(8).await.unwrap();
    assert!(is_silent(&mut client).await);
    proxy.heal();
    assert_eq!(client.read_u8().await.unwrap(), 8);
    let counts = proxy.counts();
    assert_eq!((counts.connections, counts.requests, counts.replies), (1, 1, 1));
}

#[tokio::test]
async fn a_delay_applies_to_each_direction() {
    let (proxy, Ends { mut client, mut server }) = connect().await;
    for delay in [Duration::from_micros(500), Duration::from_millis(20)] {
        proxy.delay(delay);
        let start = Instant::now();
        assert_eq!(pass(&mut client, &mut server).await, Some(7));
        assert_eq!(pass(&mut server, &mut client).await, Some(7));
        assert!(start.elapsed() >= 2 * delay);
    }
}

#[tokio::test]
async fn a_cut_comes_after_exactly_so_many_messages() {
    let (proxy, Ends { mut client, mut server }) = connect().await;
    proxy.cut_after(2);
    assert_eq!(pass(&mut client, &mut server).await, Some(7));
    assert_eq!(pass(&mut server, &mut client).await, Some(7));
    assert_eq!(pass(&mut client, &mut server).await, None);
    assert_eq!(proxy.counts().intercepted, 1);
}

#[tokio::test]
async fn a_request_arrives_though_its_reply_is_dropped() {
    let (proxy, Ends { mut client, mut server }) = connect().await;
    proxy.drop_reply();
    assert_eq!(pass(&mut client, &mut server).await, Some(7));
    assert_eq!(pass(&mut server, &mut client).await, None);
}

#[tokio::test]
async fn a_detained_request_arrives_after_its_client_was_reset() {
    let (proxy, Ends { mut client, mut server }) = connect().await;
    proxy.detain_request();
    client.write_u8(7).await.unwrap();
    assert!(client.read_u8().await.is_err());
    assert!(is_silent(&mut server).await);
    proxy.deliver_late().await;
    assert_eq!(server.read_u8().await.unwrap(), 7);
}
