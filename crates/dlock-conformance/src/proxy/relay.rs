//! Carries one connection's bytes, and applies the faults to them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::{Direction, State};

/// How long the rest of a detained request may take to come, and the rest of its reply.
const SETTLE: Duration = Duration::from_millis(30);

/// Why a connection ends before its two sides have closed it.
enum Break {
    Reset,
    Detained(Vec<u8>),
}

enum Verdict {
    Pass,
    Reset,
    Detain,
}

pub(super) async fn serve(listener: TcpListener, server: SocketAddr, state: watch::Sender<State>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(SETTLE).await;
            continue;
        };
        let mut number = 0;
        state.send_modify(|state| {
            number = state.counts.connections;
            state.counts.connections += 1;
        });
        tokio::spawn(Relay { number, state: state.clone() }.run(client, server));
    }
}

struct Relay {
    number: u64,
    state: watch::Sender<State>,
}

impl Relay {
    async fn run(self, mut client: TcpStream, server: SocketAddr) {
        let refusing = self.state.borrow().faults.refusing;
        let server = if refusing { None } else { TcpStream::connect(server).await.ok() };
        let Some(mut server) = server else { return reset(client) };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));

        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let requests = self.pump(Direction::Requests, from_client, to_server);
        let replies = self.pump(Direction::Replies, from_server, to_client);
        let end = tokio::select! {
            biased;
            () = self.until(|state| self.number < state.reset_below) => Err(Break::Reset),
            end = async { tokio::try_join!(requests, replies) } => end,
        };
        match end {
            Ok(_) => {}
            Err(Break::Reset) => [client, server].into_iter().for_each(reset),
            Err(Break::Detained(mut request)) => {
                let _ = timeout(SETTLE, client.read_to_end(&mut request)).await;
                reset(client);
                self.deliver_late(server, &request).await;
            }
        }
    }

    /// Reading goes on while a message is held up, so that delays overlap.
    async fn pump(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Break> {
        let (sender, mut messages) = mpsc::unbounded_channel();
        let read = async {
            let mut buffer = vec![0; 64 * 1024];
            loop {
                // An empty message is the end of the stream, which is held up like any other.
                let length = from.read(&mut buffer).await.unwrap_or(0);
                let due = Instant::now() + self.state.borrow().delay;
                if sender.send((due, buffer[..length].to_vec())).is_err() || length == 0 {
                    return Ok(());
                }
            }
        };
        let write = async {
            while let Some((due, mut message)) = messages.recv().await {
                sleep_precisely(due).await;
                let silent = [Some(direction), Some(Direction::Both)];
                self.until(|state| !silent.contains(&state.faults.silent)).await;
                if message.is_empty() {
                    break;
                }
                match self.judge(direction) {
                    // What a side sent before it went away must still reach the other.
                    Verdict::Pass => drop(to.write_all(&message).await),
                    Verdict::Reset => return Err(Break::Reset),
                    Verdict::Detain => {
                        while let Ok((_, more)) = messages.try_recv() {
                            message.extend(more);
                        }
                        return Err(Break::Detained(message));
                    }
                }
            }
            let _ = to.shutdown().await;
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }

    fn judge(&self, direction: Direction) -> Verdict {
        let mut verdict = Verdict::Pass;
        self.state.send_if_modified(|state| {
            let is_request = direction == Direction::Requests;
            if state.faults.cut_after == Some(0) {
                state.faults.cut_after = None;
                state.reset();
                verdict = Verdict::Reset;
            } else if !is_request && self.number < state.faults.drop_reply_below {
                verdict = Verdict::Reset;
            } else if is_request && self.number < state.faults.detain_below {
                state.detained += 1;
                verdict = Verdict::Detain;
            } else {
                state.faults.cut_after = state.faults.cut_after.map(|left| left - 1);
                let counts = &mut state.counts;
                *if is_request { &mut counts.requests } else { &mut counts.replies } += 1;
                return false;
            }
            state.counts.intercepted += 1;
            true
        });
        verdict
    }

    async fn deliver_late(&self, mut server: TcpStream, request: &[u8]) {
        self.until(|state| state.delivering).await;
        let mut buffer = [0; 4096];
        // Whatever came meanwhile is no answer to this request.
        while let Ok(1..) = server.try_read(&mut buffer) {}
        if server.write_all(request).await.is_ok() {
            let _ = timeout(Duration::from_secs(1), server.read(&mut buffer)).await;
            sleep(SETTLE).await;
        }
        self.state.send_modify(|state| state.detained -= 1);
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

fn reset(stream: TcpStream) {
    let _ = stream.set_zero_linger();
}

/// tokio's timers tick in whole milliseconds, and a thread's do not.
async fn sleep_precisely(due: Instant) {
    let left = move || due.saturating_duration_since(Instant::now());
    if let Some(coarse) = left().checked_sub(Duration::from_millis(3)) {
        sleep(coarse).await;
    }
    if !left().is_zero() {
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(left())).await;
    }
}
