//! The group `torture`: processes contend for a few locks and write to a store under them, while a
//! seeded schedule of faults runs. Then a checker reads the history. See `docs/testing.md`.

mod check;
mod crew;
mod faults;
pub(crate) mod history;
pub(crate) mod progress;
pub(crate) mod report;
mod schedule;
mod store;
mod timeline;
mod worker;

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use self::check::check;
use self::crew::Crew;
use self::faults::{Network, Process};
use self::history::{Breach, now};
use self::progress::STUCK;
use self::schedule::{Step, steps};
pub(crate) use self::worker::WORKER;
use crate::failover::{Front, Outage};
use crate::harness::{Case, Context, Load, SHORT, case, eventually};
use crate::proxy::Proxy;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);

/// How long faults go on before all clients must show progress. Without such pauses, killing a
/// client would hide that it was stuck, or had left a claim behind.
const ROUND: Duration = Duration::from_secs(15);

pub(crate) fn cases() -> Vec<Case> {
    let load = if setting("DLOCK_TORTURE").is_some() { Load::Alone } else { Load::Heavy };
    vec![
        case!(Exclusion, random_faults_break_no_promise).load(load),
        case!(Recovery, the_control_without_tokens_loses_writes).load(Load::Heavy),
    ]
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().into())
        .filter(|value: &String| !value.is_empty())
}

async fn random_faults_break_no_promise(cx: &Context) -> Result<()> {
    let length = setting("DLOCK_TORTURE").map(|text| humantime::parse_duration(&text)).transpose();
    let length = length.context("DLOCK_TORTURE is not a duration, such as 10m")?;
    let seed = setting("DLOCK_SEED").map(|text| text.parse()).transpose();
    let seed =
        seed.context("DLOCK_SEED is not a number")?.unwrap_or_else(|| fastrand::u32(..).into());
    let name = cx.setup()?.name();
    let front = Front::new(cx.start_servers().await?).await?;

    let mut rng = Rng::with_seed(seed);
    let crew = Crew::start(cx, || Ok(Proxy::start(front.addresses())?), rng.fork(), false).await?;
    let ran = run(&crew, &front, rng, length.unwrap_or(DEFAULT_LENGTH)).await;

    let history = &crew.store.state().history;
    let seconds = history.seconds(now());
    eprintln!("{name} torture, seed {seed}, {seconds:.0} s: {}", report::counts(history));
    report::judge(history).and(ran).with_context(|| format!("with DLOCK_SEED={seed}"))
}

async fn run(crew: &Crew<'_>, front: &Front<'_>, mut rng: Rng, length: Duration) -> Result<()> {
    let mut outages = vec![Outage::Pause, Outage::Kill];
    outages.extend(front.servers.can_isolate().then_some(Outage::Isolate));
    let mut network = steps(rng.fork(), Network::ALL.into());
    let mut process = steps(rng.fork(), vec![Process::Pause, Process::Kill]);
    let mut server = steps(rng.fork(), outages);

    crew.check_progress().await?;
    let start = Instant::now();
    while check(&crew.store.state().history).is_empty() {
        let Some(left) = length.checked_sub(start.elapsed()) else {
            front.move_back().await?;
            crew.check_progress().await?;
            return crew.check_rest().await;
        };
        let end = Instant::now() + left.min(ROUND);
        tokio::try_join!(
            until(end, &mut network, |step| faults::network(crew, step)),
            until(end, &mut process, |step| faults::process(crew, step)),
            until(end, &mut server, async |step| {
                faults::server(crew, front, step).await?;
                // Nothing is granted during most of these, so leave time for the other faults to bite.
                sleep_until(end.min(Instant::now() + SHORT * 3 / 2)).await;
                Ok(())
            }),
        )?;
        crew.check_progress().await?;
    }
    Ok(())
}

/// Takes one step after another, and finishes the one that is under way at `end`.
async fn until<K>(
    end: Instant,
    steps: &mut impl Iterator<Item = Step<K>>,
    take: impl AsyncFn(Step<K>) -> Result<()>,
) -> Result<()> {
    while Instant::now() < end
        && let Some(step) = steps.next()
    {
        sleep(step.gap).await;
        take(step).await?;
    }
    Ok(())
}

/// Shows that the workload, the faults and the checker can find a loss: here the store ignores
/// tokens, the workers ignore the lost signal, and a holder is frozen until another has written.
async fn the_control_without_tokens_loses_writes(cx: &Context) -> Result<()> {
    let crew = Crew::start(cx, || cx.proxy(), Rng::with_seed(0), true).await?;
    let caught = crew.store.catch(STUCK).await.context("no worker got a lock")?;
    let (frozen, from) = (caught.hold.clone(), now());
    crew.with_worker(frozen.client, |worker| worker.pause())?;
    drop(caught);

    let written_by = async |wanted: &dyn Fn(u64) -> bool| {
        let writes = &crew.store.state().history.writes;
        Ok(writes
            .iter()
            .any(|write| write.name == frozen.name && wanted(write.token))
            .then_some(()))
    };
    eventually(STUCK, "the next holder's write", async || {
        written_by(&|token| token > frozen.token).await
    })
    .await?;
    crew.with_worker(frozen.client, |worker| worker.resume())?;
    crew.store.state().history.fault("pause client", frozen.client, from);
    eventually(STUCK, "the stale write", async || written_by(&|token| token == frozen.token).await)
        .await?;
    crew.check_rest().await?;

    let history = &crew.store.state().history;
    let (lost, other): (Vec<_>, Vec<_>) =
        check(history).into_iter().partition(|finding| finding.breach == Breach::LostWrite);
    ensure!(!lost.is_empty(), "the checker found no lost write in {}", report::counts(history));
    if other.is_empty() { Ok(()) } else { Err(report::failure(history, &other)) }
}
