//! Distributed locks on Redis and Valkey: one server, a primary with replicas, Sentinel, Cluster or
//! RedLock.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> dlock_redis::Result<()> {
//! let locks = dlock_redis::connect("redis://127.0.0.1:6379").await?;
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("working under token {}", guard.token());
//! guard.unlock().await
//! # }
//! ```
//!
//! [`Options`] lists the URLs and their parameters. Everything else is [`dlock_core`], re-exported.

mod cluster;
mod connection;
mod error;
mod format;
mod handshake;
mod inspect;
mod node;
mod options;
mod protocol;
mod redlock;
mod sentinel;
mod wake;
mod wire;
mod witness;

pub use dlock_core::*;
pub use redis;

pub use crate::options::{Options, builder, connect};
pub use crate::protocol::RedisBackend;
