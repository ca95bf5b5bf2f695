//! Drives the real `dlock` binary against real servers. Each server starts when a test first needs it.

mod backends;
mod command;
mod interop;
mod process;
mod terminal;
mod world;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::world::{BACKENDS, World};

/// A test and its name.
type Case = (&'static str, fn(&World) -> anyhow::Result<()>);

macro_rules! cases {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}
use cases;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    let mut add = |backend: &'static str, group: &str, cases: &'static [Case]| {
        trials.extend(cases.iter().map(|&(name, test)| {
            Trial::test(format!("{backend}::{group}::{name}"), move || {
                let result = World::new(backend, name).and_then(|world| test(&world));
                Ok(result.map_err(|error| format!("{error:#}"))?)
            })
        }));
    };
    for backend in BACKENDS {
        add(backend, "cli", backends::CASES);
        add(backend, "interop", interop::cases(backend));
    }
    // These do not depend on the backend.
    add("zk", "command", command::CASES);
    add("zk", "terminal", terminal::CASES);

    let mut arguments = Arguments::from_args();
    // The tests mostly wait for leases to end.
    arguments.test_threads.get_or_insert(4);
    let conclusion = libtest_mimic::run(&arguments, trials);
    world::stop_servers();
    conclusion.exit_code()
}
