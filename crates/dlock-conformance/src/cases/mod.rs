//! The cases, a module for each group.

mod exclusion;
mod peer;

use crate::harness::{Case, Kind, Role};

/// Everything that a child process can be asked to do.
pub(crate) const ROLES: &[Role] = &[peer::PEER, exclusion::COUNTER, crate::torture::WORKER];

/// Every case, with its group.
pub(crate) fn all() -> Vec<(&'static str, Case)> {
    // These hold for any lock with one holder.
    let general = [("exclusion", exclusion::general())];
    let again_as = |kind| {
        let cases = general.iter().flat_map(|(_, cases)| cases);
        cases.map(|case| case.clone().variant(format!("as_mutex_{}", case.name), kind)).collect()
    };
    let special = [
        ("exclusion", exclusion::cases()),
        ("rw_lock", again_as(Kind::Write)),
        ("semaphore", again_as(Kind::Permit(1))),
        ("failover", crate::failover::cases()),
        ("torture", crate::torture::cases()),
    ];
    let groups = general.into_iter().chain(special);
    groups.flat_map(|(group, cases)| cases.into_iter().map(move |case| (group, case))).collect()
}
