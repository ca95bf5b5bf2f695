//! The conformance suite.

fn main() -> std::process::ExitCode {
    let setups = dlock_conformance::setups("etcd");
    dlock_conformance::run(setups, |url| async move { dlock_etcd::connect(&url).await })
}
