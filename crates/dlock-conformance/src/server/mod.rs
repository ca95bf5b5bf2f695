//! Throwaway servers for tests, examples and benchmarks.
//!
//! A [`Setup`] describes one server or several, and [`Setup::start`] gives the running [`Servers`].
//!
//! ```no_run
//! use dlock_conformance::server::Setup;
//!
//! async fn lose_the_leader() -> anyhow::Result<()> {
//!     let servers = Setup::named("etcd-cluster")?.start().await?;
//!     println!("{}", servers.url());
//!     servers.kill(servers.leader().await?).await?;
//!     servers.fail_over().await?;
//!     servers.stop().await
//! }
//! ```
//!
//! Each member runs in a container where a Docker engine answers, and otherwise as a child process.
//! `DLOCK_SERVERS=containers` or `processes` forces one. Either way the servers end with the process
//! that started them, even if it is killed. Linux only; the engine must be on this machine.

mod container;
mod custom;
mod host;
mod node;
mod probe;
mod process;
mod recipe;
mod servers;
mod setup;
mod tls;
mod workdir;

pub use custom::Custom;
pub use host::Mode;
pub use servers::Servers;
pub use setup::Setup;
pub use tls::Certificates;

/// The user in the URL of every MySQL set-up and every secured set-up.
pub const USER: &str = "dlock";

/// The password of [`USER`].
pub const PASSWORD: &str = "throwaway-s3cret";
