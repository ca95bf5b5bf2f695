//! Turns cases into tests, and decides which of them run together.

use std::panic::AssertUnwindSafe;
use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use dlock_core::Locks;
use futures_util::FutureExt;
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use tokio::sync::Semaphore;

use super::case::Skip;
use super::target::{Connect, Site};
use super::{Case, Context, Load, Promise, Target, child, within};
use crate::cases;

/// How many light cases run at once.
const WIDTH: u32 = 24;

/// Only a case that hangs takes this long.
const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Runs the whole suite on each target, as the `main` of a test with `harness = false`.
///
/// Each case is a test named `TARGET::GROUP::CASE`, and the usual arguments list and filter them.
/// `connect` gets the target's URL with `ttl` and other parameters added. Child processes are this
/// program run again, so `main` should do nothing slow before this call.
pub fn run<F>(
    targets: impl IntoIterator<Item: Into<Target>>,
    connect: impl Fn(String) -> F + Send + Sync + 'static,
) -> ExitCode
where
    F: Future<Output = dlock_core::Result<Locks>> + Send + 'static,
{
    let connect: Connect = Arc::new(move |url| connect(url).boxed());
    child::play(cases::ROLES, &connect);

    let room = Arc::new(Semaphore::new(WIDTH as usize));
    let mut trials = Vec::new();
    for target in targets {
        let site = Arc::new(Site::new(target.into(), connect.clone()));
        let mut cases = cases::all();
        cases.sort_by_key(|(_, case)| case.load);
        for (group, case) in cases {
            let name = format!("{}::{group}::{}", site.target.name(), case.name);
            let (site, room) = (site.clone(), room.clone());
            trials.push(Trial::ignorable_test(name, move || trial(&site, &room, &case)));
        }
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(WIDTH as usize);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(site: &Arc<Site>, room: &Semaphore, case: &Case) -> Result<Completion, Failed> {
    // A runtime of its own lets a case count its tasks, and ends whatever a failure leaves behind.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let share = match case.load {
        Load::Light => 1,
        Load::Brisk => WIDTH / 8,
        Load::Heavy => WIDTH / 3,
        Load::Alone => WIDTH,
    };
    let _room = runtime.block_on(room.acquire_many(share))?;
    site.shared()?;
    let result = runtime.block_on(async {
        let cx = Context::new(site.clone(), case.kind);
        let result = check(&cx, case).await;
        match cx.own_servers.get() {
            Some(servers) => result.and(servers.stop().await),
            None => result,
        }
    });
    runtime.shutdown_background();
    match result {
        Ok(()) => Ok(Completion::Completed),
        Err(error) => match error.downcast_ref::<Skip>() {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => Err(describe(&error, case.promise).into()),
        },
    }
}

/// The promise that broke, and then how.
fn describe(error: &anyhow::Error, default: Promise) -> String {
    let promise = error.downcast_ref().unwrap_or(&default).to_string();
    let causes = error.chain().map(ToString::to_string).filter(|cause| *cause != promise);
    format!("{promise}: {}", causes.collect::<Vec<_>>().join(": "))
}

async fn check(cx: &Context, case: &Case) -> Result<()> {
    case.kind.feature().map_or(Ok(()), |feature| cx.need(feature))?;
    let limit = if case.load == Load::Alone { Duration::MAX } else { TIME_LIMIT };
    let steps = AssertUnwindSafe(async {
        within(limit, "the case to end", (case.body)(cx)).await??;
        cx.check_aftermath().await
    });
    let result = tokio::select! {
        () = cx.ledger.breached() => Ok(()),
        result = steps.catch_unwind() => result.unwrap_or_else(|_| Err(anyhow!("it panicked"))),
    };
    // A breach is the cause of whatever else went wrong.
    cx.ledger.breach().map_or(result, Err)
}
