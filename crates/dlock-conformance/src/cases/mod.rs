//! The cases, a module for each group.

mod checks;
mod close;
mod crash;
mod election;
mod exclusion;
mod expiry;
mod faults;
mod hold_at_least;
mod input;
mod inspection;
mod lock_all;
mod model;
mod peer;
mod reentry;
mod rw_lock;
mod semaphore;

use crate::harness::{Case, Kind, Role};

/// Everything that a child process can be asked to do.
pub(crate) const ROLES: &[Role] =
    &[peer::PEER, exclusion::COUNTER, lock_all::HOLDER, crate::torture::WORKER];

/// Every case, with its group.
pub(crate) fn all() -> Vec<(&'static str, Case)> {
    // These hold for any lock with one holder.
    let general = [
        ("exclusion", exclusion::general()),
        ("reentry", reentry::general()),
        ("expiry", expiry::general()),
        ("crash", crash::general()),
        ("model", vec![model::agreement()]),
        ("input", input::general()),
        ("faults", faults::general()),
    ];
    let again_as = |kind| {
        let cases = general.iter().flat_map(|(_, cases)| cases);
        cases.map(|case| Case { name: format!("as_mutex_{}", case.name), kind, ..*case }).collect()
    };
    let special = [
        ("exclusion", exclusion::cases()),
        ("expiry", expiry::cases()),
        ("input", input::cases()),
        ("rw_lock", rw_lock::cases()),
        ("rw_lock", again_as(Kind::Write)),
        ("semaphore", semaphore::cases()),
        ("semaphore", again_as(Kind::Permit(1))),
        ("lock_all", lock_all::cases()),
        ("election", election::cases()),
        ("hold_at_least", hold_at_least::cases()),
        ("inspection", inspection::cases()),
        ("close", close::cases()),
        ("failover", crate::failover::cases()),
        ("torture", crate::torture::cases()),
    ];
    let groups = general.into_iter().chain(special);
    groups.flat_map(|(group, cases)| cases.into_iter().map(move |case| (group, case))).collect()
}

/// The crash, cut-off and model cases, for this kind of lock.
fn for_every_kind(kind: Kind) -> [Case; 3] {
    [crash::killed_holder(), faults::cut_off_holder(), model::agreement()]
        .map(|case| case.kind(kind))
}
