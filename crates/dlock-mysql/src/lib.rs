//! Distributed locks on MySQL and MariaDB.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> dlock_mysql::Result<()> {
//! let locks = dlock_mysql::connect("mysql://app:secret@127.0.0.1/shop").await?;
//! let guard = locks.mutex("invoice:42").lock().await?;
//! println!("working under token {}", guard.token());
//! guard.unlock().await?;
//! locks.close().await
//! # }
//! ```
//!
//! Everything in `dlock-core` is re-exported. Start at [`Locks`].

mod connection;
mod error;
mod format;
mod inspect;
mod options;
mod protocol;
mod queue;
mod schema;
mod store;
mod sweep;
mod wake;

pub use dlock_core::*;
pub use sqlx;

pub use crate::options::{Options, builder, connect};
pub use crate::protocol::MySqlBackend;
pub use crate::schema::SCHEMA;
