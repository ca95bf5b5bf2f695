//! The example programs do what they say.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use dlock_conformance::server::Setup;
use tokio::process::Command;

async fn output(program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program).args(args).output().await?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_counter_is_exact_in_memory_and_on_each_server() -> Result<()> {
    let counter = env!("CARGO_BIN_EXE_counter");
    assert!(output(counter, &[]).await?.contains("counter = 200,"));
    for name in ["redis", "mysql", "etcd", "zk"] {
        let servers = Setup::named(name)?.start().await?;
        assert!(output(counter, &[&servers.dev_url()]).await?.contains("counter = 200,"), "{name}");
        servers.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_candidate_leads_and_is_observed() -> Result<()> {
    let text = output(env!("CARGO_BIN_EXE_leader"), &[]).await?;
    for node in ["node-1", "node-2", "node-3"] {
        assert!(text.contains(&format!("{node}: stepping down")), "{text}");
        assert!(text.contains(&format!("observer: {node} leads")), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn the_scheduled_job_runs_once_in_a_slot() -> Result<()> {
    let text = output(env!("CARGO_BIN_EXE_scheduled_job"), &[]).await?;
    let mut runs = BTreeMap::new();
    for line in text.lines().filter(|line| line.ends_with("ran the job")) {
        *runs.entry(line.split(',').next()).or_insert(0) += 1;
    }
    assert!(runs.len() >= 3 && runs.values().all(|&count| count == 1), "{text}");
    Ok(())
}

#[tokio::test]
async fn mysql_refuses_the_stale_token() -> Result<()> {
    let servers = Setup::named("mysql")?.start().await?;
    let text = output(env!("CARGO_BIN_EXE_fenced_write"), &[&servers.url()]).await?;
    let outcomes: Vec<_> = text.lines().filter_map(|line| line.split(": ").nth(1)).collect();
    assert_eq!(outcomes, ["accepted", "refused"]);
    servers.stop().await
}
