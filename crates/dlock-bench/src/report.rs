//! The results, as data and as Markdown tables.

use serde::Serialize;

use crate::contestant::Contestant;
use crate::plan::Server;
use crate::scale::Holding;
use crate::workload::Sample;

#[derive(Debug, Serialize)]
pub struct ServerReport {
    pub server: Server,
    pub version: String,
    pub races: Vec<RaceReport>,
    pub holdings: Vec<Holding>,
    /// Requests in one renewal round from a client with 1 idle waiter, and with 50.
    pub idle_requests: Option<[f64; 2]>,
}

#[derive(Debug, Serialize)]
pub struct RaceReport {
    pub workload: &'static str,
    /// dlock's mutex comes first.
    pub lines: Vec<Line>,
    pub verdict: Option<Verdict>,
}

/// One contestant's medians over the rounds.
#[derive(Debug, Serialize)]
pub struct Line {
    pub contestant: &'static str,
    pub retry_millis: Option<u64>,
    pub per_second: f64,
    /// The range of the rounds' rates, as a share of their median.
    pub spread: f64,
    pub p99_wait_ms: Option<f64>,
    pub median_gap_ms: Option<f64>,
    pub requests_per_operation: f64,
    pub rounds: Vec<Sample>,
}

/// dlock against the peer at the peer's better setting.
#[derive(Debug, Serialize)]
pub struct Verdict {
    pub peer: &'static str,
    /// Of the p99 waits where locks are held for a while, and otherwise of the rates.
    pub ratio: f64,
    pub rate_ratio: f64,
    pub target: f64,
    pub met: bool,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

impl Line {
    pub fn new(contestant: Contestant, rounds: Vec<Sample>, requests: f64) -> Self {
        let rates = rounds.iter().map(|round| round.per_second);
        let per_second = median(rates.clone()).unwrap_or(0.0);
        let range = rates.clone().fold(0.0, f64::max) - rates.fold(f64::MAX, f64::min);
        Self {
            contestant: contestant.name(),
            retry_millis: match contestant {
                Contestant::Peer(peer) => peer.retry_millis(),
                Contestant::Dlock(_) => None,
            },
            per_second,
            spread: range / per_second,
            p99_wait_ms: median(rounds.iter().filter_map(|round| round.p99_wait_ms)),
            median_gap_ms: median(rounds.iter().filter_map(|round| round.median_gap_ms)),
            requests_per_operation: requests,
            rounds,
        }
    }

    /// Higher is better.
    fn score(&self) -> f64 {
        self.p99_wait_ms.map_or(self.per_second, f64::recip)
    }
}

impl Verdict {
    pub fn new(lines: &[Line], peer: &'static str, target: f64) -> Self {
        let best = |figure: fn(&Line) -> f64| {
            let settings = lines.iter().filter(|line| line.contestant == peer);
            figure(&lines[0]) / settings.map(figure).fold(0.0, f64::max)
        };
        let (ratio, rate_ratio) = (best(Line::score), best(|line| line.per_second));
        // A short wait must not be bought with throughput.
        let met = ratio >= target && rate_ratio >= target.min(0.95);
        Self { peer, ratio, rate_ratio, target, met }
    }
}

impl ServerReport {
    pub fn print(&self) {
        println!("\n## {} ({})\n", self.server.name(), self.version);
        println!(
            "| workload | contestant | per s | spread | p99 wait, ms | gap, ms | grants per task | requests | ratio (target) |"
        );
        println!("|---|---|--:|--:|--:|--:|--:|--:|---|");
        for race in &self.races {
            for (index, line) in race.lines.iter().enumerate() {
                let verdict = race.verdict.as_ref().filter(|_| index == 0);
                println!(
                    "| {} | {} | {} |",
                    race.workload,
                    line.cells(),
                    verdict.map_or(String::new(), Verdict::cell)
                );
            }
        }
        println!();
        let rate = |workload, contestant| {
            let race = self.races.iter().find(|race| race.workload == workload)?;
            Some(race.lines.iter().find(|line| line.contestant == contestant)?.per_second)
        };
        for call in ["read", "permit"] {
            if let Some((mutex, other)) = rate("calls-1", "dlock").zip(rate("calls-1", call)) {
                println!(
                    "- An uncontended {call} costs {:.2} mutexes (at most 1.2).",
                    mutex / other
                );
            }
        }
        if let Some((few, many)) = rate("waiters-10", "dlock").zip(rate("waiters-1000", "dlock")) {
            println!(
                "- A hand-off with 1,000 waiters costs {:.2} of those with 10 (at most 2).",
                few / many
            );
        }
        if let Some([one, fifty]) = self.idle_requests {
            println!(
                "- A renewal round takes {one:.1} requests with 1 idle waiter, and {fifty:.1} with 50."
            );
        }
        for Holding { locks, lost, percent_of_core, bytes_per_lock, list_seconds } in &self.holdings
        {
            println!(
                "- Holding {locks} locks: {lost} lost, {percent_of_core:.1}% of a core, {bytes_per_lock} bytes each, listed in {list_seconds:.1} s."
            );
        }
    }
}

impl Line {
    fn cells(&self) -> String {
        let millis = |time: Option<f64>| time.map_or(String::new(), |time| format!("{time:.2}"));
        format!(
            "{}{} | {:.0} | {:.0}% | {} | {} | {}-{} | {:.2}",
            self.contestant,
            self.retry_millis.map_or(String::new(), |millis| format!(", {millis} ms retry")),
            self.per_second,
            self.spread * 100.0,
            millis(self.p99_wait_ms),
            millis(self.median_gap_ms),
            self.rounds.iter().map(|round| round.least_grants).min().unwrap_or(0),
            self.rounds.iter().map(|round| round.most_grants).max().unwrap_or(0),
            self.requests_per_operation,
        )
    }
}

impl Verdict {
    fn cell(&self) -> String {
        let Self { ratio, rate_ratio, target, met, .. } = self;
        let rate =
            if ratio == rate_ratio { String::new() } else { format!(", rate {rate_ratio:.2}") };
        format!("{ratio:.2} ({target}){rate}{}", if *met { "" } else { " SHORT" })
    }
}
