//! Shows that the kit has teeth. A small backend is made wrong in one way at a time, and the case
//! that should catch it must fail and name the promise. Without the flaw, that case must pass.
//!
//! Each run is this program again, with the flaw in `DLOCK_FLAW`. With `DLOCK_FLAW=None`, or
//! `NoFeatures`, it runs the whole suite on the sound backend.

mod client;
mod server;

use std::process::{Command, ExitCode};
use std::sync::LazyLock;

use dlock_conformance::Target;
use dlock_core::Builder;
use libtest_mimic::{Arguments, Failed, Trial};
use serde::Deserialize;

const VARIABLE: &str = "DLOCK_FLAW";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
enum Flaw {
    None,
    NoFeatures,
    GrantsEveryone,
    ReleaseIgnoresTheOwner,
    NeverExpires,
    ExpiresEarly,
    RenewalRevives,
    RenewalPretends,
    TokenRestarts,
    RepeatedEnterQueuesAgain,
    FoldsCase,
    MatchesNamesByPrefix,
    ErrorIsBusy,
    GrantsToDeadWaiters,
    NewestWaiterFirst,
    LosesWakeUps,
    LeaksATask,
    ReadersPassWriters,
    OnePermitTooMany,
    OneLockPerClient,
    TrimsRecords,
    CapsRenewals,
    RevokeDeletes,
}

/// Each flaw, the case that catches it, and the promise that it names.
#[rustfmt::skip]
const CATCHES: &[(Flaw, &str, &str)] = &[
    (Flaw::GrantsEveryone, "exclusion::separate_clients_take_turns", "Exclusion"),
    (Flaw::ReleaseIgnoresTheOwner, "faults::a_late_release_spares_the_newer_claim", "Exclusion"),
    (Flaw::NeverExpires, "crash::a_killed_holder_is_succeeded_within_one_lease", "Recovery"),
    (Flaw::ExpiresEarly, "faults::a_holder_that_is_cut_off_is_told_first", "Exclusion"),
    (Flaw::RenewalRevives, "faults::a_late_renewal_revives_nothing", "Told first"),
    (Flaw::RenewalPretends, "expiry::renewal_keeps_a_lock_for_three_leases", "Exclusion"),
    (Flaw::TokenRestarts, "exclusion::tokens_rise_across_releases_and_clients", "Fencing"),
    (Flaw::RepeatedEnterQueuesAgain, "faults::a_lost_reply_never_makes_a_claim_wait_for_itself", "No orphans"),
    (Flaw::FoldsCase, "exclusion::similar_names_are_independent", "Names"),
    (Flaw::MatchesNamesByPrefix, "exclusion::similar_names_are_independent", "Names"),
    (Flaw::ErrorIsBusy, "faults::a_try_during_an_outage_is_unavailable", "Honest errors"),
    (Flaw::GrantsToDeadWaiters, "crash::fifty_killed_waiters_cost_one_lease_in_all", "Recovery"),
    (Flaw::NewestWaiterFirst, "exclusion::waiters_are_served_in_order_of_arrival", "Order"),
    (Flaw::LosesWakeUps, "exclusion::a_release_wakes_the_next_waiter", "Prompt"),
    (Flaw::LeaksATask, "close::a_client_that_is_only_dropped_ends_with_its_last_guard", "No residue"),
    (Flaw::ReadersPassWriters, "rw_lock::a_queued_writer_holds_later_readers_back", "Order"),
    (Flaw::ReadersPassWriters, "rw_lock::random_steps_agree_with_the_model", "Admission"),
    (Flaw::OnePermitTooMany, "semaphore::exactly_the_permits_are_admitted", "Exclusion"),
    (Flaw::OneLockPerClient, "lock_all::each_name_is_taken_once_with_a_token_of_its_own", "Exclusion"),
    (Flaw::TrimsRecords, "election::observers_read_the_leaders_value_and_token", "Inspection"),
    (Flaw::CapsRenewals, "hold_at_least::the_lock_stays_taken_after_a_quick_job", "Time limits"),
    (Flaw::RevokeDeletes, "inspection::a_revoked_holder_that_stays_ends_with_its_lease", "Exclusion"),
];

static FLAW: LazyLock<Option<Flaw>> = LazyLock::new(|| {
    let name = std::env::var(VARIABLE).ok()?;
    Some(serde_json::from_value(name.into()).expect("the name of a flaw"))
});

fn has(flaw: Flaw) -> bool {
    *FLAW == Some(flaw)
}

fn main() -> ExitCode {
    if FLAW.is_some() {
        let target = Target::Running {
            name: "toy".into(),
            addresses: vec![server::start().expect("a server")],
            url: |addresses| format!("toy://{}", addresses[0]),
        };
        return dlock_conformance::run([target], |url| async move {
            Builder::<client::Toy>::from_url(&url)?.connect().await
        });
    }
    let trials = CATCHES.iter().map(|&(flaw, case, promise)| {
        Trial::test(format!("{flaw:?} fails {case}"), move || catches(flaw, case, promise))
    });
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CATCHES.len());
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn catches(flaw: Flaw, case: &str, promise: &str) -> Result<(), Failed> {
    let message = format!("broken promise: {promise} (");
    for (flaw, passes, expected) in [(flaw, false, &*message), (Flaw::None, true, " 1 passed;")] {
        let output = Command::new(std::env::current_exe()?)
            .env(VARIABLE, format!("{flaw:?}"))
            .args(["--exact", &format!("toy::{case}")])
            .output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        if output.status.success() != passes || !printed.contains(expected) {
            return Err(
                format!("with the flaw {flaw:?}, {expected:?} is not in:\n{printed}").into()
            );
        }
    }
    Ok(())
}
