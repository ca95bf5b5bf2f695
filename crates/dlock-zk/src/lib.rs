//! Distributed locks on ZooKeeper 3.6 or later.
//!
//! A claim is an ephemeral sequential node, as Curator writes it, and the client's session is the
//! lease of all its claims.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> dlock_zk::Result<()> {
//! let locks = dlock_zk::connect("zk://zk1,zk2,zk3?ttl=10s").await?;
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("working under token {}", guard.token());
//! guard.unlock().await?;
//! locks.close().await
//! # }
//! ```

mod batch;
mod claims;
mod connection;
mod error;
mod format;
mod inspect;
mod lease;
mod options;
mod protocol;
mod servers;
mod session;
mod sessions;
mod wake;
mod write;

pub use dlock_core::*;
pub use zookeeper_client;

pub use crate::options::{Options, builder, connect};
pub use crate::protocol::ZooKeeperBackend;
