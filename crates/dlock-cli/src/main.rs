//! The dlock command: flock(1) for a fleet.

mod args;
mod check;
mod connect;
mod failure;
mod inspect;
mod run;
mod text;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::args::{Action, Cli};
use crate::failure::{Failure, Result};

fn main() -> ExitCode {
    let outcome = if run::is_supervisor() { run::supervise() } else { act() };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

fn act() -> Result<u8> {
    let Cli { server, action } = match Cli::try_read() {
        Ok(cli) => cli,
        Err(code) => return Ok(code),
    };
    let connect = async || connect::connect(&server.url(None)?).await;
    let output = match action {
        Action::Run(options) => return run::run(&server, &options),
        Action::Status { name, json } => {
            block_on(async { inspect::status(&connect().await?, &name, json).await })?
        }
        Action::List { prefix, json } => {
            let prefix = prefix.unwrap_or_default();
            block_on(async { inspect::list(&connect().await?, &prefix, json).await })?
        }
        Action::Revoke { name, force } => {
            block_on(async { inspect::revoke(&connect().await?, &name, force).await })?
        }
        Action::Check => block_on(check::check(&server.url(None)?))?,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dlock", &mut script);
            String::from_utf8_lossy(&script).into_owned()
        }
    };
    text::print(&output).map(|()| 0)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    result
}
