//! How `dlock` treats its arguments and its command, without a terminal.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dlock_conformance::proxy::Direction;
use nix::sys::signal::{Signal::*, kill, killpg};
use nix::unistd::Pid;

use crate::process::{Process, promptly, until};
use crate::world::{DLOCK, SHORT, STUBBORN, World};
use crate::{Case, cases};

pub(crate) const CASES: &[Case] = cases![
    mistakes_exit_with_64_and_name_the_cause,
    no_password_is_shown,
    help_has_examples_and_completions_parse,
    exit_codes_are_the_shells,
    the_command_gets_the_streams_and_nothing_else,
    signals_are_passed_on,
    a_signal_that_was_ignored_stays_so,
    the_lock_is_held_while_any_of_the_group_lives,
    an_interrupt_ends_what_the_command_left,
    the_command_ends_with_a_killed_supervisor,
    the_command_ends_in_time_under_a_stopped_supervisor,
    a_command_that_ended_in_time_keeps_its_code,
    a_waiter_that_is_cut_off_still_exits_at_once,
    hold_at_most_ends_the_command_in_time,
    hold_at_least_keeps_the_lock,
];

fn mistakes_exit_with_64_and_name_the_cause(world: &World) -> Result<()> {
    for (line, cause) in [
        ("run --url= a -- true", "DLOCK_URL"),
        ("run --url=MEMORY:// a -- true", "protect nothing"),
        ("status --url=memory:// a", "protect nothing"),
        ("run --url=ftp://127.0.0.1 a -- true", "unknown scheme"),
        ("run a", "COMMAND"),
        ("run a -c true -- true", "cannot be used with"),
        ("run -s --permits=2 a -- true", "cannot be used with"),
        ("run --permits=0 a -- true", "--permits"),
        ("run -E 256 a -- true", "256"),
        ("run -w soon a -- true", "expected seconds"),
        ("run --ttl=1ms a -- true", "100ms"),
        ("run --hold-at-most=1 --hold-at-least=2 a -- true", "longer than"),
        ("run  -- true", "1 to 255 bytes"),
    ] {
        let output = world.dlock(&line.split(' ').collect::<Vec<_>>())?.exits(64).context(line)?;
        ensure!(output.stderr.contains(cause), "{line}: {output:?}");
    }
    Ok(())
}

fn no_password_is_shown(world: &World) -> Result<()> {
    let url = format!("zk://user:hunter2@{}", world.address());
    let secret = World { url: url.clone(), ..world.clone() };
    let (as_ttl, malformed) = (format!("--ttl={url}"), url.replace("hunter2", "hunter2/x"));
    for (arguments, code) in [
        (&["--help"][..], 0),
        (&["run", "--help"], 0),
        (&[&*url, "check"], 64),
        (&["check", &url], 64),
        (&["check", &as_ttl], 64),
        (&["check", "redis+sentinel://user:hunter2?x@host/name?sentinel_password=y"], 64),
        (&["check", "redis+sentinel://host/name?sentinel_password=hunter2"], 64),
        (&["check", "--url", &malformed], 64),
    ] {
        let output = secret.dlock(arguments)?.exits(code)?;
        ensure!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
    let arguments = "cat /proc/$$/cmdline /proc/$PPID/cmdline";
    let shown = world.run(&["--url", &url], arguments)?.exits(0)?.stdout;
    ensure!(shown.contains("lock-supervisor") && !shown.contains("hunter2"), "{shown:?}");
    Ok(())
}

fn help_has_examples_and_completions_parse(world: &World) -> Result<()> {
    for action in ["run", "status", "list", "revoke", "check", "completions"] {
        let help = world.dlock(&[action, "--help"])?.exits(0)?.stdout;
        ensure!(help.contains("Example") && help.contains(&format!("dlock {action}")), "{help}");
    }
    let script = r#"source <("$DLOCK" completions bash); COMP_WORDS=(dlock run --hold-at-l)
        COMP_CWORD=2; _dlock dlock --hold-at-l run; echo "${COMPREPLY[@]}""#;
    Process::start(world.command("bash").args(["-c", script]))?.expect("--hold-at-least")
}

fn exit_codes_are_the_shells(world: &World) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("script");
    let run = || world.dlock(&["run", "-n", world.name, "--", &path.to_string_lossy(), "9"]);
    ensure!(run()?.exits(127)?.stderr.contains("No such file"));
    std::fs::write(&path, "exit $1")?;
    ensure!(run()?.exits(126)?.stderr.contains("Permission denied"));
    // It has no `#!`.
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
    run()?.exits(9)?;
    for signal in [9, 13, 40] {
        world.run(&["-n"], &format!("kill -{signal} $$"))?.exits(128 + signal)?;
    }
    Ok(())
}

fn the_command_gets_the_streams_and_nothing_else(world: &World) -> Result<()> {
    let mut process = world.run(&[], "cat; echo err >&2")?;
    process.input().context("no input")?.write_all(b"in\n")?;
    let output = process.exits(0)?;
    ensure!((&*output.stdout, &*output.stderr) == ("in\n", "err\n"), "{output:?}");

    for argv in [&["ls", "/proc/self/fd"][..], &["grep", "SigBlk", "/proc/self/status"]] {
        let plain = Process::start(world.command(argv[0]).args(&argv[1..]))?.exits(0)?;
        let locked = world.dlock(&[&["run", world.name, "--"], argv].concat())?.exits(0)?;
        ensure!(locked.stdout == plain.stdout, "{locked:?} differs from {plain:?}");
    }
    Ok(())
}

fn signals_are_passed_on(world: &World) -> Result<()> {
    let signals = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTERM];
    let script = "from signal import *
pthread_sigmask(SIG_BLOCK, valid_signals())
print('ready')
for _ in range(8): print(Signals(sigtimedwait(valid_signals() - {SIGCONT}, 20).si_signo).name)";
    let process = world.dlock(&["run", world.name, "--", "/usr/bin/python3", "-uc", script])?;
    process.expect("ready")?;
    for signal in signals {
        process.signal(signal)?;
        process.expect(signal.as_str())?;
    }
    process.exits(0)?;
    world.is_free()
}

fn a_signal_that_was_ignored_stays_so(world: &World) -> Result<()> {
    let holder = world.hold(&[])?;
    let arguments = [DLOCK, "run", world.name, "-c", "kill -HUP $$; echo survived"];
    let waiter = Process::start(world.command("nohup").args(arguments))?;
    world.await_waiters(1)?;
    waiter.signal(SIGHUP)?;
    holder.exits(0)?;
    waiter.expect("survived")
}

fn the_lock_is_held_while_any_of_the_group_lives(world: &World) -> Result<()> {
    let process = world.run(&[], "exec 3<&0; cat <&3 & echo $$; exit 3")?;
    let leader = Pid::from_raw(process.line()?.parse()?);
    until("the leader is gone", || Ok(kill(leader, None).is_err()))?;
    world.is_busy()?;
    process.exits(3)?;
    world.is_free()
}

fn an_interrupt_ends_what_the_command_left(world: &World) -> Result<()> {
    let process = world.run(&[], "trap 'exit 4' INT; (echo ready; exec sleep 60) & wait")?;
    process.expect("ready")?;
    process.signal(SIGINT)?;
    promptly("ending", || process.exits(4)).map(drop)
}

fn the_command_ends_with_a_killed_supervisor(world: &World) -> Result<()> {
    let holder = world.run(&[], &format!("echo $PPID; {STUBBORN}"))?;
    let supervisor = Pid::from_raw(holder.line()?.parse()?);
    let successor = world.successor(&holder.line()?)?;
    kill(supervisor, SIGKILL)?;
    successor.exits(0)?;
    holder.exits(71).map(drop)
}

fn the_command_ends_in_time_under_a_stopped_supervisor(world: &World) -> Result<()> {
    let holder = world.run(&["--hold-at-most=3"], &format!("echo $PPID; {STUBBORN}"))?;
    let supervisor = Pid::from_raw(holder.line()?.parse()?);
    // Nothing reaps the command meanwhile.
    let is_dead = format!("grep -q '^State:.Z' /proc/{}/status", holder.line()?);
    kill(supervisor, SIGSTOP)?;
    let succeeded = world.run(&[], &is_dead).and_then(|successor| successor.exits(0));
    kill(supervisor, SIGCONT)?;
    succeeded?;
    holder.exits(75).map(drop)
}

fn a_command_that_ended_in_time_keeps_its_code(world: &World) -> Result<()> {
    let mut holder = world.hold(&[SHORT])?;
    holder.signal(SIGSTOP)?;
    drop(holder.input());
    world.run(&[], "true")?.exits(0)?;
    holder.signal(SIGCONT)?;
    holder.exits(0).map(drop)
}

fn a_waiter_that_is_cut_off_still_exits_at_once(world: &World) -> Result<()> {
    let (far, proxy) = world.proxied()?;
    let _holder = world.hold(&[])?;
    let queued = far.run(&[], "true")?;
    world.await_waiters(1)?;
    proxy.silence(Direction::Both);
    let known = proxy.counts().connections;
    let connecting = far.run(&[], "true")?;
    until("it connects", || Ok(proxy.counts().connections > known))?;
    for waiter in [queued, connecting] {
        waiter.signal(SIGTERM)?;
        promptly("leaving", || waiter.exits(143))?;
    }
    Ok(())
}

fn hold_at_most_ends_the_command_in_time(world: &World) -> Result<()> {
    // Far shorter than the lease, whose sixth would leave the command no time at all.
    let start = Instant::now();
    let holder = world.run(&["--hold-at-most=3s"], STUBBORN)?;
    let group = holder.line()?;
    let successor = world.successor(&group)?;
    holder.expect("term")?;
    ensure!(start.elapsed() >= Duration::from_millis(2500), "TERM came at {:?}", start.elapsed());
    successor.exits(0)?;
    ensure!(holder.exits(75)?.stderr.contains("time limit"));
    ensure!(killpg(Pid::from_raw(group.parse()?), None).is_err());
    Ok(())
}

fn hold_at_least_keeps_the_lock(world: &World) -> Result<()> {
    let start = Instant::now();
    let holder = world.run(&["--hold-at-least=2s"], "echo ran; exit 6")?;
    holder.expect("ran")?;
    world.run(&[], "true")?.exits(0)?;
    ensure!(start.elapsed() >= Duration::from_secs(2), "it was free at {:?}", start.elapsed());
    holder.exits(6).map(drop)
}
