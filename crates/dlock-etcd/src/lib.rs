//! Distributed locks on etcd 3.4 or later, shared with `etcdctl lock` and Go's `concurrency.Mutex`.
//!
//! ```no_run
//! # async fn example() -> dlock_etcd::Result<()> {
//! let locks = dlock_etcd::connect("etcd://etcd1,etcd2,etcd3?ttl=10s").await?;
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("working under token {}", guard.token());
//! guard.unlock().await
//! # }
//! ```
//!
//! Building needs `protoc`. The feature `tls` adds TLS.

mod call;
mod claims;
mod connection;
mod error;
mod format;
mod inspect;
mod lease;
mod options;
mod protocol;
mod queue;
mod transaction;
mod wake;
mod watch;

pub use dlock_core::*;
pub use etcd_client;

pub use crate::options::{Options, builder, connect};
pub use crate::protocol::EtcdBackend;
