//! The conformance suite on a real memcached.

mod setup;

fn main() -> std::process::ExitCode {
    let setup = setup::memcached().with_args(["-M"]);
    dlock_conformance::run([setup], |url| async move { dlock_memcached::connect(&url).await })
}
