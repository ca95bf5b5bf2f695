//! The conformance suite on `memory://`.

use std::process::ExitCode;

use dlock_conformance::Target;

fn main() -> ExitCode {
    let target = Target::InProcess { name: "memory".into(), url: "memory://".into() };
    dlock_conformance::run([target], |url| async move { dlock_core::memory::connect(&url).await })
}
