//! Times dlock beside its peers. `docs/performance.md` has the method.

mod address;
mod chart;
mod contestant;
mod link;
mod peers;
mod plan;
mod report;
mod scale;
mod workload;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use dlock_conformance::server::Setup;

use crate::link::Link;
use crate::plan::{Race, Server};
use crate::report::{Line, RaceReport, ServerReport, Verdict};
use crate::workload::Run;

/// Times dlock beside its peers, in interleaved rounds, and checks exclusion in every run.
#[derive(Parser)]
struct Args {
    /// The servers to start and measure [default: all]
    #[arg(ignore_case = true)]
    servers: Vec<Server>,
    /// Measure your own server instead, without TLS. This loads it fully, and leaves the table
    /// dlock_bench on MySQL or the node /dlock-bench on ZooKeeper.
    #[arg(long, conflicts_with = "servers")]
    url: Option<String>,
    /// Only these workloads, or the checks `holding` and `idle`, separated by commas
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<String>,
    /// How often each contestant takes its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one turn
    #[arg(long, default_value = "600ms", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Write every figure here as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the ratios here as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Args {
    fn wants(&self, workload: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|name| name == workload)
    }

    fn check(&self) -> Result<()> {
        let times = Duration::from_millis(10)..=Duration::from_secs(600);
        ensure!(times.contains(&self.time), "--time is from 10ms to 10m");
        let races = Server::Redis.races().into_iter().map(|race| race.workload.name);
        let known: Vec<_> = races.chain(["holding", "idle"]).collect();
        for name in &self.workloads {
            ensure!(known.contains(&&**name), "{name:?} is not one of {}", known.join(", "));
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Ok(order) = std::env::var(scale::HOLDER) {
        return scale::hold(&order).await;
    }
    let args = Args::parse();
    args.check()?;

    let mut reports = Vec::new();
    if let Some(url) = &args.url {
        reports.push(measure(&args, Server::of(url)?, url).await?);
    } else {
        let all = Server::value_variants();
        for &server in if args.servers.is_empty() { all } else { &args.servers } {
            let servers = Setup::named(&server.name())?.start().await?;
            reports.push(measure(&args, server, &servers.dev_url()).await?);
            servers.stop().await?;
        }
    }
    if let Some(path) = &args.json {
        let json = serde_json::to_string_pretty(&reports)?;
        std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    args.chart.map_or(Ok(()), |path| chart::draw(&path, &reports))
}

async fn measure(args: &Args, server: Server, url: &str) -> Result<ServerReport> {
    let version = dlock_any::connect(url).await?.profile().server.clone();
    let (races, holdings) = (Vec::new(), Vec::new());
    let mut report = ServerReport { server, version, races, holdings, idle_requests: None };
    let progress = |step: &str| eprintln!("{}: {step}", server.name());

    for race in server.races().into_iter().filter(|race| args.wants(race.workload.name)) {
        progress(race.workload.name);
        report.races.push(run(args, race, url).await?);
    }
    if args.wants("idle") {
        progress("idle");
        let (one, fifty) = tokio::try_join!(scale::idle(url, 1), scale::idle(url, 50))?;
        report.idle_requests = Some([one, fifty]);
    }
    for locks in [10_000, 100_000].into_iter().filter(|_| args.wants("holding")) {
        progress(&format!("holding {locks}"));
        report.holdings.push(scale::measure(url, locks).await?);
    }
    report.print();
    Ok(report)
}

async fn run(args: &Args, race: Race, url: &str) -> Result<RaceReport> {
    let Race { workload, contestants, target } = race;
    // The proxy costs time, so it carries a timed turn only where its delay is the subject.
    let link = Link::open(url, workload.delay).await?;
    let timed_url = if workload.delay.is_zero() { url } else { &link.url };
    let turn = async |contestant, url, time| {
        let mut run = Run::connect(contestant, workload, url).await?;
        let before = link.requests();
        let sample = run.measure(time).await.with_context(|| format!("{contestant:?} failed"))?;
        let requests = (link.requests() - before) as f64 / sample.operations as f64;
        run.finish().await.map(|()| (sample, requests))
    };

    // This untimed turn counts the requests, and warms the server up.
    let mut tallies = Vec::new();
    for &contestant in &contestants {
        tallies.push((contestant, turn(contestant, &link.url, args.time / 2).await?.1, Vec::new()));
    }
    for round in 0..usize::from(args.rounds) {
        for place in 0..tallies.len() {
            // A different one starts each round.
            let (contestant, _, samples) = &mut tallies[(round + place) % contestants.len()];
            samples.push(turn(*contestant, timed_url, args.time).await?.0);
        }
    }
    let line = |(contestant, requests, samples)| Line::new(contestant, samples, requests);
    let lines: Vec<_> = tallies.into_iter().map(line).collect();
    let verdict = target.map(|(peer, ratio)| Verdict::new(&lines, peer, ratio));
    Ok(RaceReport { workload: workload.name, lines, verdict })
}
