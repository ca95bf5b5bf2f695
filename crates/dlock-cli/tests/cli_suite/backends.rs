//! What must hold on every backend.

use std::time::Duration;

use anyhow::{Result, ensure};
use dlock_conformance::proxy::Direction;
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::process::promptly;
use crate::world::{SHORT, STUBBORN, World};
use crate::{Case, cases};

pub(crate) const CASES: &[Case] = cases![
    commands_take_turns_with_rising_tokens,
    a_busy_lock_gives_the_conflict_code_in_silence,
    readers_and_permits_share,
    a_command_keeps_the_lock_past_its_lease,
    a_cut_off_command_ends_before_the_next_starts,
    the_command_of_a_killed_dlock_ends_before_the_next_starts,
    the_command_of_a_stopped_dlock_ends_before_the_next_starts,
    a_revoked_command_ends_before_the_next_starts,
    a_forced_revoke_frees_the_lock_at_once,
    an_interrupted_waiter_leaves_the_queue,
    status_and_list_show_claims_with_text_escaped,
    check_reports_the_lease_and_promises,
    a_server_out_of_reach_is_not_a_busy_lock,
];

fn commands_take_turns_with_rising_tokens(world: &World) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let log = directory.path().join("log");
    let script = format!("exec >>{log:?}; echo $DLOCK_TOKEN; sleep 0.05; echo $DLOCK_NAME; exit 7");
    let all = (0..5).map(|_| world.run(&[], &script)).collect::<Result<Vec<_>>>()?;
    all.into_iter().try_for_each(|process| process.exits(7).map(drop))?;

    let log = std::fs::read_to_string(log)?;
    let lines: Vec<_> = log.lines().collect();
    ensure!(lines.len() == 10 && lines.chunks(2).all(|run| run[1] == world.name), "{log}");
    let tokens = lines.chunks(2).map(|run| run[0].parse()).collect::<Result<Vec<u64>, _>>()?;
    ensure!(tokens.is_sorted_by(|a, b| a < b), "{log}");
    Ok(())
}

fn a_busy_lock_gives_the_conflict_code_in_silence(world: &World) -> Result<()> {
    let holder = world.hold(&[])?;
    for (flags, code) in [(&["-n"][..], 1), (&["-w", "0"], 1), (&["-w", "0.4", "-E", "42"], 42)] {
        let output = world.run(flags, "echo ran")?.exits(code)?;
        ensure!(output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
    }
    holder.exits(0)?;
    world.is_free()
}

fn readers_and_permits_share(world: &World) -> Result<()> {
    let readers = [world.hold(&["-s"])?, world.hold(&["-s"])?];
    world.is_busy()?;
    readers.into_iter().try_for_each(|reader| reader.exits(0).map(drop))?;

    let _permits = [world.hold(&["--permits=2"])?, world.hold(&["--permits=2"])?];
    world.run(&["-n", "--permits=2"], "true")?.exits(1)?;
    world.run(&["-n", "--permits=3"], "true")?.exits(64).map(drop)
}

fn a_command_keeps_the_lock_past_its_lease(world: &World) -> Result<()> {
    let holder = world.hold(&[SHORT])?;
    std::thread::sleep(Duration::from_secs(4));
    world.is_busy()?;
    holder.exits(0).map(drop)
}

fn a_cut_off_command_ends_before_the_next_starts(world: &World) -> Result<()> {
    let (far, proxy) = world.proxied()?;
    let holder = far.run(&[SHORT], STUBBORN)?;
    let successor = world.successor(&holder.line()?)?;
    proxy.silence(Direction::Both);
    holder.expect("term")?;
    successor.exits(0)?;
    let output = holder.exits(75)?;
    ensure!(output.stderr.contains("could not be renewed"), "{output:?}");
    Ok(())
}

fn the_command_of_a_killed_dlock_ends_before_the_next_starts(world: &World) -> Result<()> {
    let holder = world.run(&[SHORT], STUBBORN)?;
    let successor = world.successor(&holder.line()?)?;
    // Its whole group, as a shell's `kill -9 %1` does.
    nix::sys::signal::killpg(holder.pid(), SIGKILL)?;
    holder.expect("term")?;
    successor.exits(0).map(drop)
}

fn the_command_of_a_stopped_dlock_ends_before_the_next_starts(world: &World) -> Result<()> {
    let holder = world.run(&[SHORT], STUBBORN)?;
    let successor = world.successor(&holder.line()?)?;
    holder.signal(SIGSTOP)?;
    holder.expect("term")?;
    successor.exits(0)?;
    holder.signal(SIGCONT)?;
    holder.exits(75).map(drop)
}

fn a_revoked_command_ends_before_the_next_starts(world: &World) -> Result<()> {
    let holder = world.run(&[SHORT], STUBBORN)?;
    let successor = world.successor(&holder.line()?)?;
    let output = world.dlock(&["revoke", world.name])?.exits(0)?;
    ensure!(output.stdout.contains(&format!("process {}", holder.pid())), "{output:?}");
    holder.expect("term")?;
    successor.exits(0)?;
    let output = holder.exits(75)?;
    ensure!(output.stderr.contains("revoked"), "{output:?}");
    Ok(())
}

fn a_forced_revoke_frees_the_lock_at_once(world: &World) -> Result<()> {
    let holder = world.run(&[SHORT], STUBBORN)?;
    holder.line()?;
    let output = world.dlock(&["revoke", "--force", world.name])?.exits(0)?;
    ensure!(output.stdout.contains("fencing token"), "the risk is not stated: {output:?}");
    world.is_free()?;
    let output = holder.exits(75)?;
    ensure!(output.stderr.contains("no longer has it"), "{output:?}");
    Ok(())
}

fn an_interrupted_waiter_leaves_the_queue(world: &World) -> Result<()> {
    let _holder = world.hold(&[])?;
    let waiter = world.run(&[], "echo ran")?;
    world.await_waiters(1)?;
    waiter.signal(SIGINT)?;
    let output = promptly("leaving", || waiter.exits(130))?;
    ensure!(output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
    ensure!(world.waiters()? == 0, "the claim stayed");
    Ok(())
}

fn status_and_list_show_claims_with_text_escaped(world: &World) -> Result<()> {
    let world = &World { name: "shown/\x1b[2J é", ..world.clone() };
    let label = "a&b\n\u{9b}";
    let holder = world.run(&["--label", label], "echo $DLOCK_TOKEN; cat")?;
    let token: u64 = holder.line()?.parse()?;
    let waiter = world.run(&["-s"], "true")?;
    world.await_waiters(1)?;

    let status = world.status()?;
    let facts =
        |claim: &Value| json!([claim["pid"], claim["mode"], claim["token"], claim["label"]]);
    let (held, waits) = (&status["holders"][0], &status["waiters"][0]);
    ensure!(facts(held) == json!([holder.pid().as_raw(), "exclusive", token, label]), "{status}");
    ensure!(facts(waits) == json!([waiter.pid().as_raw(), "shared", null, ""]), "{status}");
    ensure!(held["host"] == *gethostname::gethostname().to_string_lossy(), "{status}");
    ensure!(held["age_seconds"].as_f64() > waits["age_seconds"].as_f64(), "{status}");

    let list = world.dlock(&["list", "shown/", "--json"])?.exits(0)?.stdout;
    let list: Vec<Value> = serde_json::from_str(&list)?;
    ensure!(list.len() == 1 && list[0]["name"] == world.name, "{list:?}");

    for arguments in [["status", world.name], ["list", "shown"]] {
        let table = world.dlock(&arguments)?.exits(0)?.stdout;
        let rows: Vec<_> = table.lines().collect();
        ensure!(rows.len() == 3 && rows[2].contains("waits"), "{table}");
        ensure!(rows[1].starts_with(r"shown/\u{1b}[2J é  holds"), "{table}");
        ensure!(rows[1].ends_with(r"a&b\n\u{9b}"), "{table}");
    }
    Ok(())
}

fn check_reports_the_lease_and_promises(world: &World) -> Result<()> {
    let report = world.dlock(&["check", "--ttl", "4"])?.exits(0)?.stdout;
    for fact in ["server ", "round trip ", "lease       4s,", "fencing     yes", "order       yes"]
    {
        ensure!(report.lines().any(|line| line.starts_with(fact)), "no {fact:?} in {report}");
    }
    let risk = "restart_grace=0";
    ensure!(report.contains(risk) == world.url.contains(risk), "{report}");
    Ok(())
}

fn a_server_out_of_reach_is_not_a_busy_lock(world: &World) -> Result<()> {
    let (far, proxy) = world.proxied()?;
    proxy.refuse();
    let output = far.run(&["-n", SHORT], "echo ran")?.exits(69)?;
    ensure!(output.stdout.is_empty() && output.stderr.starts_with("dlock: "), "{output:?}");
    ensure!(!output.stderr.contains(dlock_conformance::server::PASSWORD), "{output:?}");
    Ok(())
}
