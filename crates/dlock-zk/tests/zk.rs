//! The conformance suite, on the set-ups in `DLOCK_SETUPS`.

fn main() -> std::process::ExitCode {
    let setups = dlock_conformance::setups("zk");
    dlock_conformance::run(setups, |url| async move { dlock_zk::connect(&url).await })
}
