//! What cases are written with, and what runs them.
//!
//! A group is a module with a list of [`Case`]s. A case is an `async fn(&Context) -> Result<()>`.
//! Its failure is reported under the case's [`Promise`], unless it names another with
//! `.context(Promise::Fencing)`.

mod case;
mod child;
mod context;
mod ledger;
mod lock;
mod promise;
mod runner;
mod target;
mod wait;

pub(crate) use self::case::{Case, Load, case, skip};
pub(crate) use self::child::{Child, Parent, Role, role};
pub(crate) use self::context::Context;
pub(crate) use self::ledger::admits;
pub(crate) use self::lock::{Client, Kind, Lock, release};
pub(crate) use self::promise::Promise;
pub use self::runner::run;
pub(crate) use self::target::with;
pub use self::target::{Target, setups};
pub use self::wait::SLACK;
pub(crate) use self::wait::{LONG, PATIENCE, SHORT, Task, eventually, recovery, soon, within};
