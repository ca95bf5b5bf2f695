//! The conformance suite, on the set-ups in `DLOCK_SETUPS`.

fn main() -> std::process::ExitCode {
    let setups = dlock_conformance::setups("redis");
    dlock_conformance::run(setups, |url| async move { dlock_redis::connect(&url).await })
}
