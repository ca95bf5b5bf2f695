//! What `dlock` and its supervisor say to each other: lines of JSON over a socket pair.

use std::io::{self, Write};
use std::{os::unix::net::UnixStream, time::Duration};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};

/// From `dlock`. Each `until` is the end of the lock's validity, on the clock of [`now`].
#[derive(Deserialize, Serialize)]
pub(super) enum Order {
    Start {
        token: u64,
        until: Duration,
        margins: Margins,
        interactive: bool,
    },
    Extend {
        until: Duration,
    },
    /// TERM now, and KILL in time.
    Stop {
        until: Duration,
    },
}

/// From the supervisor.
#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    Started {
        pid: i32,
    },
    /// The command could not be run.
    Failed {
        errno: i32,
    },
    Stopped {
        signal: i32,
    },
    /// The validity is nearly over, so the command is being ended.
    Expiring,
    /// The command's first process has ended, and perhaps left others.
    Exited {
        code: u8,
        by_signal: bool,
        alone: bool,
    },
    /// No process of the command is left.
    Done {
        had_terminal: bool,
    },
}

/// With how much validity left the command gets each signal.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Margins {
    pub term: Duration,
    pub kill: Duration,
}

impl Margins {
    pub(super) fn of(validity: Duration) -> Self {
        Self { term: validity / 6, kill: validity / 20 }
    }
}

/// A monotonic clock that all processes share, and that runs on while the machine is suspended.
pub(super) fn now() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has this clock").into()
}

pub(super) struct Link {
    reader: Lines<BufReader<tokio::net::UnixStream>>,
    writer: UnixStream,
}

impl Link {
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let reader = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        Ok(Self { reader: BufReader::new(reader).lines(), writer: socket })
    }

    /// Never waits, since the other side may be stopped or dead. Whatever message is lost that way,
    /// the command still ends by the last `until` that arrived.
    pub(super) fn send(&self, message: impl Serialize) {
        if let Ok(line) = serde_json::to_string(&message) {
            let _ = (&self.writer).write_all((line + "\n").as_bytes());
        }
    }

    /// `None` once the other side is gone. Safe to drop.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.reader.next_line().await.ok()??).ok()
    }
}
