//! Distributed locks for async Rust: the semantics that every dlock backend shares.
//!
//! Programs depend on a backend crate (`dlock-redis`, `dlock-mysql`, `dlock-etcd` or `dlock-zk`),
//! which re-exports everything here. Start at [`Locks`]. To write a backend, start at [`backend`].
//!
//! ```
//! # #[tokio::main] async fn main() -> dlock_core::Result<()> {
//! let locks = dlock_core::memory::connect("memory://").await?;
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("working under token {}", guard.token());
//! guard.unlock().await?;
//! locks.close().await
//! # }
//! ```
//!
//! Throughout, T is the lease: the `ttl` setting, 10 s by default.

pub mod backend;
mod builder;
mod election;
mod engine;
mod error;
mod guard;
mod inspect;
mod limits;
mod lock_all;
mod locks;
pub mod memory;
mod mutex;
mod rw_lock;
mod semaphore;

use crate::backend::locked;
pub use crate::backend::{Entry, Feature, Holder, Listing, Mode, Profile};
pub use crate::builder::Builder;
pub use crate::election::{Election, Leader};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::guard::{FencingToken, Grant, Guard, LossReason};
pub use crate::lock_all::MultiGuard;
pub use crate::locks::{Locks, Owner};
pub use crate::mutex::Mutex;
pub use crate::rw_lock::RwLock;
pub use crate::semaphore::Semaphore;
