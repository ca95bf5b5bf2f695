//! A job that three hosts start in every slot of a schedule, and that runs once in each.
//!
//! `cargo run --example scheduled_job [URL]`, on `memory://` if no URL is given.
//!
//! `hold_at_least` keeps out a host whose clock is late. It ends with its process, so the job also
//! records its slot. Here the record is a file; on real hosts, write it with the job's results.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::try_join_all;
use tokio::{fs, time::sleep};

const PERIOD: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let record = std::env::temp_dir().join("dlock-example-last-slot");
    try_join_all((0..3).map(|number| host(number, &url, &record))).await?;
    Ok(())
}

async fn host(number: u32, url: &str, record: &Path) -> anyhow::Result<()> {
    let locks = dlock_any::connect(url).await?;
    let job = locks.mutex("report").hold_at_least(PERIOD / 2);
    let lateness = PERIOD / 10 * number;

    for _ in 0..3 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let slot = now.as_secs() / PERIOD.as_secs() + 1;
        sleep(PERIOD * u32::try_from(slot)? - now + lateness).await;

        let outcome = match job.try_run(|_| run_once(slot, record)).await? {
            Some(outcome) => outcome?,
            None => "skipped: another host has it",
        };
        println!("slot {slot}, host {number}: {outcome}");
    }
    Ok(locks.close().await?)
}

async fn run_once(slot: u64, record: &Path) -> anyhow::Result<&'static str> {
    if fs::try_exists(record).await? && fs::read_to_string(record).await?.parse::<u64>()? >= slot {
        return Ok("skipped: done already");
    }
    fs::write(record, slot.to_string()).await?;
    Ok("ran the job")
}
