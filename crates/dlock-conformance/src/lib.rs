//! The conformance kit for dlock backends: cases, a fault proxy, a torture run and test servers.
//!
//! A backend gets every case from one call to [`run`], in a test with `harness = false`:
//!
//! ```no_run
//! # use dlock_core::memory as dlock_redis;
//! fn main() -> std::process::ExitCode {
//!     let setups = dlock_conformance::setups("redis");
//!     dlock_conformance::run(setups, |url| async move { dlock_redis::connect(&url).await })
//! }
//! ```
//!
//! A backend from outside passes a [`Setup::custom`](server::Setup::custom), or another [`Target`].
//!
//! Each case is a test named `SETUP::GROUP::CASE`, and its failure names the promise that broke. A
//! case that cannot apply shows as ignored, with the reason. Throughout a case, no two guards that
//! conflict may be valid at once, and tokens must rise. After it, a fresh client must get each of
//! its locks, and no claim or task may be left.
//!
//! Cases use a lease of 2 s where expiry is the subject, and of 60 s where it could hide a bug.
//! Every bound on time allows [`SLACK`].

mod cases;
mod failover;
mod harness;
pub mod proxy;
pub mod server;
mod torture;

pub use crate::harness::{SLACK, Target, run, setups};
