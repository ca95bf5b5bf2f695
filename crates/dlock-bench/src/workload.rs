//! The shapes of load, and one timed run of one of them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::contestant::{Contestant, Locker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Names {
    /// All tasks want one name.
    One,
    /// Each task has its own.
    PerTask,
    /// Each operation has one that was never used before.
    Fresh,
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub clients: usize,
    pub tasks: usize,
    pub names: Names,
    pub hold: Duration,
    /// Added to each round trip.
    pub delay: Duration,
}

impl Workload {
    pub const fn new(name: &'static str, clients: usize, tasks: usize, names: Names) -> Self {
        Self { name, clients, tasks, names, hold: Duration::ZERO, delay: Duration::ZERO }
    }

    pub fn is_contended(&self) -> bool {
        self.names == Names::One && self.clients * self.tasks > 1
    }
}

/// What is done under a lock. It checks exclusion, and times the holds.
pub struct Section {
    shared: Arc<Shared>,
    hold: Duration,
    capacity: usize,
    began: Mutex<Option<Instant>>,
}

/// What the tasks on one name share.
#[derive(Default)]
struct Shared {
    inside: AtomicUsize,
    /// When the last hold ended, and the gaps between holds.
    gaps: Mutex<(Option<Instant>, Vec<Duration>)>,
}

impl Section {
    pub async fn run(&self) -> Result<()> {
        let Shared { inside, gaps } = &*self.shared;
        ensure!(inside.fetch_add(1, SeqCst) < self.capacity, "too many holders at once");
        if !self.hold.is_zero() {
            let (now, hold) = (Instant::now(), self.hold);
            *self.began.lock().unwrap() = Some(now);
            // tokio's own sleep rounds up to the next millisecond.
            tokio::task::spawn_blocking(move || std::thread::sleep(hold)).await?;
            let (ended, gaps) = &mut *gaps.lock().unwrap();
            gaps.extend(ended.replace(Instant::now()).map(|ended| now - ended));
        }
        inside.fetch_sub(1, SeqCst);
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub per_second: f64,
    /// Only where locks are held for a while.
    pub p99_wait_ms: Option<f64>,
    pub median_gap_ms: Option<f64>,
    pub least_grants: u64,
    pub most_grants: u64,
    /// With those of the warm-up.
    pub operations: u64,
}

/// The tasks of one run, connected and ready.
pub struct Run {
    lockers: Vec<Box<dyn Locker>>,
    capacity: usize,
    workload: Workload,
}

impl Run {
    pub async fn connect(contestant: Contestant, workload: Workload, url: &str) -> Result<Self> {
        let mut lockers = Vec::new();
        for _ in 0..workload.clients {
            lockers.extend(contestant.client(url, workload.tasks).await?);
        }
        Ok(Self { lockers, capacity: contestant.capacity(), workload })
    }

    /// Warms up for a fifth of `time`, and then measures for `time`.
    pub async fn measure(&mut self, time: Duration) -> Result<Sample> {
        let Self { capacity, workload: Workload { names, hold, .. }, .. } = *self;
        let run = &uuid::Uuid::new_v4().simple().to_string()[..8];
        let start = Instant::now() + time / 5;
        let (window, one) = (start..start + time, Arc::new(Shared::default()));

        let tasks = self.lockers.drain(..).enumerate().map(|(task, mut locker)| {
            let (stem, shared) = match names {
                Names::One => (format!("bench:{run}"), one.clone()),
                _ => (format!("bench:{run}:{task}"), Arc::default()),
            };
            let (section, window) =
                (Section { shared, hold, capacity, began: None.into() }, window.clone());
            tokio::spawn(async move {
                let (mut all, mut grants, mut waits) = (0, 0, Vec::new());
                let mut asked = Instant::now();
                while asked < window.end {
                    let fresh = (names == Names::Fresh).then(|| format!("{stem}:{all}"));
                    locker.cycle(fresh.as_ref().unwrap_or(&stem), &section).await?;
                    let (began, done) = (section.began.lock().unwrap().take(), Instant::now());
                    // A wait that outlasts the run counts too: it is the one that starved.
                    waits.extend(began.filter(|_| done > window.start).map(|began| began - asked));
                    (all, grants, asked) =
                        (all + 1, grants + u64::from(window.contains(&done)), done);
                }
                anyhow::Ok((locker, all, grants, waits))
            })
        });
        let limit = time + Duration::from_secs(90);
        let outcomes =
            tokio::time::timeout(limit, try_join_all(tasks)).await.context("a run hung")??;

        let (mut operations, mut grants, mut waits) = (0, Vec::new(), Vec::new());
        for outcome in outcomes {
            let (locker, all, counted, waited) = outcome?;
            self.lockers.push(locker);
            operations += all;
            grants.push(counted);
            waits.extend(waited);
        }
        Ok(Sample {
            per_second: grants.iter().sum::<u64>() as f64 / time.as_secs_f64(),
            p99_wait_ms: percentile(&mut waits, 99),
            median_gap_ms: percentile(&mut one.gaps.lock().unwrap().1, 50),
            least_grants: grants.iter().copied().min().unwrap_or(0),
            most_grants: grants.iter().copied().max().unwrap_or(0),
            operations,
        })
    }

    pub async fn finish(mut self) -> Result<()> {
        try_join_all(self.lockers.iter_mut().map(|locker| locker.finish())).await.map(drop)
    }
}

fn percentile(times: &mut [Duration], percent: usize) -> Option<f64> {
    times.sort_unstable();
    times.get(times.len() * percent / 100).map(|time| time.as_secs_f64() * 1e3)
}
