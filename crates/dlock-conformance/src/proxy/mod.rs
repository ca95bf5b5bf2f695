//! A TCP proxy that does to a client what a bad network would.
//!
//! It knows no protocol. A *message* is whatever one read of a socket returns, which for a client
//! that waits for its replies is one request or one reply.
//!
//! ```no_run
//! use dlock_conformance::proxy::{Direction, Proxy};
//! use dlock_conformance::server::Servers;
//!
//! fn cut_off(servers: &Servers) -> std::io::Result<()> {
//!     let proxy = Proxy::start(&servers.addresses())?;
//!     println!("connect to {}", servers.url_via(proxy.addresses()));
//!     proxy.silence(Direction::Both);
//!     proxy.heal();
//!     Ok(())
//! }
//! ```

mod relay;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::{io, sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

/// A stand-in for each address of a set-up. Clones share it, and it ends with the last of them.
///
/// It runs on a thread of its own, so it needs no runtime and adds no task to the caller's.
#[derive(Clone, Debug)]
pub struct Proxy {
    addresses: Arc<[SocketAddr]>,
    state: watch::Sender<State>,
    _alive: Arc<oneshot::Sender<()>>,
}

/// Which bytes a fault applies to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client.
    Replies,
    /// Both.
    Both,
}

/// What a [`Proxy`] has done since it started.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Counts {
    /// Connections accepted.
    pub connections: u64,
    /// Messages passed to a server.
    pub requests: u64,
    /// Messages passed to a client.
    pub replies: u64,
    /// Messages that a fault dropped or detained.
    pub intercepted: u64,
}

/// Connections are numbered from 0, so "those that are open now" is "those below this number".
#[derive(Debug, Default)]
struct State {
    counts: Counts,
    faults: Faults,
    delay: Duration,
    reset_below: u64,
    /// How many requests are detained, and whether they may go.
    detained: usize,
    delivering: bool,
}

#[derive(Debug, Default)]
struct Faults {
    refusing: bool,
    silent: Option<Direction>,
    cut_after: Option<u64>,
    drop_reply_below: u64,
    detain_below: u64,
}

impl State {
    fn reset(&mut self) {
        self.reset_below = self.counts.connections;
    }
}

impl Proxy {
    /// Listens on a free port of 127.0.0.1 for each of `servers`.
    pub fn start(servers: &[SocketAddr]) -> io::Result<Proxy> {
        let bind = |_| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let listeners = servers.iter().map(bind).collect::<io::Result<Vec<_>>>()?;
        let addresses =
            listeners.iter().map(|port| port.local_addr()).collect::<io::Result<_>>()?;
        let state = watch::Sender::new(State::default());
        let (alive, dropped) = oneshot::channel();

        let (started, start) = std::sync::mpsc::channel();
        let (shared, servers) = (state.clone(), servers.to_vec());
        let launch = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            for (listener, server) in listeners.into_iter().zip(servers) {
                let _context = runtime.enter();
                listener.set_nonblocking(true)?;
                tokio::spawn(relay::serve(
                    TcpListener::from_std(listener)?,
                    server,
                    shared.clone(),
                ));
            }
            Ok(runtime)
        };
        std::thread::Builder::new().name("proxy".into()).spawn(move || match launch() {
            Ok(runtime) => {
                let _ = started.send(Ok(()));
                let _ = runtime.block_on(dropped);
            }
            Err(error) => drop(started.send(Err::<(), io::Error>(error))),
        })?;
        start.recv().map_err(io::Error::other)??;
        Ok(Proxy { addresses, state, _alive: Arc::new(alive) })
    }

    /// Where to connect, in the order of the servers.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// What has passed so far.
    pub fn counts(&self) -> Counts {
        self.state.borrow().counts
    }

    /// Adds this much to every message, in each direction, so twice as much to a round trip.
    /// Messages overlap as on a real link. It is precise to about 0.1 ms, and zero turns it off.
    pub fn delay(&self, one_way: Duration) {
        self.state.send_modify(|state| state.delay = one_way);
    }

    /// Resets every open connection. New ones work.
    pub fn reset(&self) {
        self.state.send_modify(State::reset);
    }

    /// Resets every connection, new ones too, until [`heal`](Proxy::heal).
    pub fn refuse(&self) {
        self.state.send_modify(|state| {
            state.faults.refusing = true;
            state.reset();
        });
    }

    /// Holds bytes back with the sockets open. They arrive after [`heal`](Proxy::heal).
    pub fn silence(&self, direction: Direction) {
        self.state.send_modify(|state| state.faults.silent = Some(direction));
    }

    /// Lets this many more messages pass, in either direction. It drops the next, and resets every
    /// open connection.
    pub fn cut_after(&self, messages: u64) {
        self.state.send_modify(|state| state.faults.cut_after = Some(messages));
    }

    /// Each open connection passes its requests on, and is reset in place of its next reply.
    pub fn drop_reply(&self) {
        self.state.send_modify(|state| state.faults.drop_reply_below = state.counts.connections);
    }

    /// Each open connection keeps its next request for [`deliver_late`](Proxy::deliver_late). The
    /// client's side is reset, and the server's stays open.
    pub fn detain_request(&self) {
        self.state.send_modify(|state| state.faults.detain_below = state.counts.connections);
    }

    /// Sends the detained requests, detains no more, and waits until the servers have answered them
    /// or hung up, or for a second.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the requests are sent even if it is dropped.
    pub async fn deliver_late(&self) {
        self.state.send_modify(|state| (state.delivering, state.faults.detain_below) = (true, 0));
        let _ = self.state.subscribe().wait_for(|state| state.detained == 0).await;
        self.state.send_modify(|state| state.delivering = false);
    }

    /// Ends every fault. The delay stays, and so do the requests that were detained.
    pub fn heal(&self) {
        self.state.send_modify(|state| state.faults = Faults::default());
    }
}
