//! The conformance suite.

fn main() -> std::process::ExitCode {
    let setups = dlock_conformance::setups("mysql");
    dlock_conformance::run(setups, |url| async move { dlock_mysql::connect(&url).await })
}
