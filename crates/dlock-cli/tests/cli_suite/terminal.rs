//! `dlock run` typed into an interactive bash, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result, ensure};

use crate::process::{PATIENCE, Process};
use crate::world::World;
use crate::{Case, cases};

pub(crate) const CASES: &[Case] = cases![
    a_wait_shows_the_holder_and_the_place,
    the_command_reads_the_terminal_and_a_script_gets_it_back,
    ctrl_c_ends_the_command_and_the_script_around_it,
    ctrl_z_suspends_and_fg_resumes,
    a_command_that_stays_suspended_is_ended,
    a_background_command_waits_for_the_terminal,
    a_pipeline_shares_the_terminal,
    the_terminal_is_mended_after_a_killed_command,
];

/// Says `ready`, reads a line, and repeats it. The quotes keep its echo from matching.
const ASK: &str = r#"-c 'echo rea""dy >&2; read -r line </dev/tty; echo got-$line'"#;

struct Shell {
    bash: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Shell {
    fn start(world: &World) -> Result<Self> {
        let pty = nix::pty::openpty(None, None)?;
        // The copies are closed on exec, so that no other test's child keeps the terminal open.
        let (keyboard, device) = (File::from(pty.master.try_clone()?), pty.slave.try_clone()?);
        drop(pty);
        let bash =
            (world.command("setsid").args(["--ctty", "bash", "--norc", "--noediting", "-ib"]))
                .envs([
                    ("PS1", "prompt> "),
                    ("HISTFILE", ""),
                    ("LC_ALL", "C"),
                    ("NAME", world.name),
                ])
                .stdin(device.try_clone()?)
                .stdout(device.try_clone()?)
                .stderr(device)
                .spawn()?;
        let (sender, screen) = channel();
        let (mut reader, mut buffer) = (keyboard.try_clone()?, [0; 1024]);
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        let mut shell = Self { bash, keyboard, screen, unread: String::new() };
        shell.see("prompt> ")?;
        Ok(shell)
    }

    fn press(&mut self, keys: &str) -> Result<&mut Self> {
        self.keyboard.write_all(keys.as_bytes())?;
        Ok(self)
    }

    fn enter(&mut self, line: &str) -> Result<&mut Self> {
        self.press(&format!("{line}\n"))
    }

    /// Waits for some text, and gives what came before it.
    fn see(&mut self, text: &str) -> Result<String> {
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.into();
                return Ok(before.into());
            }
            let bytes = self.screen.recv_timeout(PATIENCE);
            let bytes = bytes.with_context(|| format!("no {text:?} in {:?}", self.unread))?;
            self.unread += &String::from_utf8_lossy(&bytes);
        }
    }

    /// Waits for the prompt, checks the exit code, and gives what came before the prompt.
    fn ended_with(&mut self, code: u8) -> Result<String> {
        let before = self.see("prompt> ")?;
        self.enter("echo code-$?.")?.see(&format!("code-{code}."))?;
        self.see("prompt> ")?;
        Ok(before)
    }

    /// Answers an [`ASK`].
    fn answer(&mut self, line: &str) -> Result<()> {
        self.enter(line)?.see(&format!("got-{line}")).map(drop)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // bash passes a hang-up on to its jobs.
        let bash = nix::unistd::Pid::from_raw(self.bash.id() as i32);
        let _ = nix::sys::signal::kill(bash, nix::sys::signal::SIGHUP);
        let _ = self.bash.wait();
    }
}

fn a_wait_shows_the_holder_and_the_place(world: &World) -> Result<()> {
    let holder = world.hold(&["--label", "nightly"])?;
    let _first = world.run(&[], "true")?;
    world.await_waiters(1)?;
    let mut shell = Shell::start(world)?;
    shell.enter("$DLOCK run $NAME -- true")?.see(&format!("held by process {}", holder.pid()))?;
    shell.see("\"nightly\"; place 2 in the queue")?;
    shell.press("\x03")?.ended_with(130)?;
    ensure!(world.waiters()? == 1, "the claim stayed");
    Ok(())
}

fn the_command_reads_the_terminal_and_a_script_gets_it_back(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    shell
        .enter(&format!("($DLOCK run $NAME {ASK}; read -r line; echo got-$line)"))?
        .see("ready")?;
    shell.answer("first")?;
    shell.answer("second")?;
    shell.ended_with(0).map(drop)
}

fn ctrl_c_ends_the_command_and_the_script_around_it(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    let run = r#"$DLOCK run $NAME -c "echo rea\"\"dy; exec sleep 60""#;
    // The command has the terminal in the first two, and `dlock` has it in the third.
    for line in [
        format!("for _ in 1 2; do {run}; done"),
        format!("bash -c '{run}; echo ready'"),
        format!("bash -c '{run} </dev/null; echo ready'"),
    ] {
        shell.enter(&line)?.see("\nready")?;
        let rest = shell.press("\x03")?.ended_with(130)?;
        ensure!(!rest.contains("ready"), "{line} went on: {rest:?}");
        world.is_free()?;
    }
    Ok(())
}

fn ctrl_z_suspends_and_fg_resumes(world: &World) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let gate = directory.path().join("gate");
    Process::start(world.command("mkfifo").arg(&gate))?.exits(0)?;
    // It reads the terminal only after `fg`. The SIGCONT that comes with the terminal would discard
    // a Ctrl-Z of the same instant.
    let run =
        format!("$DLOCK run $NAME {}", ASK.replace("; read", &format!("; : <{gate:?}; read")));

    let mut shell = Shell::start(world)?;
    for line in [run.clone(), format!("({run}; true)"), format!("{run} | cat")] {
        shell.enter(&line)?.see("ready")?;
        if !shell.press("\x1a")?.see("Stopped").context(line)?.contains("resume within") {
            shell.see("resume within")?;
        }
        shell.enter("echo shell-$((1+1))")?.see("shell-2")?;
        world.is_busy()?;
        shell.enter("fg")?.see("got-$line")?;
        let _open = File::options().read(true).write(true).open(&gate)?;
        shell.answer("back")?;
        shell.ended_with(0)?;
    }
    Ok(())
}

fn a_command_that_stays_suspended_is_ended(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    shell
        .enter("$DLOCK run --ttl 3 $NAME -c 'echo gro\"\"up-$$.; exec sleep 60'")?
        .see("group-")?;
    let successor = world.successor(&shell.see(".")?)?;
    shell.press("\x1a")?.see("resume within")?;
    shell.see("prompt> ")?;
    successor.exits(0)?;
    shell.enter("fg")?.see("could not be renewed")?;
    shell.ended_with(75).map(drop)
}

fn a_background_command_waits_for_the_terminal(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    shell.enter(&format!("$DLOCK run $NAME {ASK} &"))?.see("Stopped")?;
    shell.enter("echo shell-$((1+1))")?.see("shell-2")?;
    shell.enter("fg")?.see("fg")?;
    shell.see("got-$line")?;
    shell.answer("front")?;
    shell.ended_with(0).map(drop)
}

fn a_pipeline_shares_the_terminal(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    let pager = "{ read -r first; echo $first; read -r line </dev/tty; echo got-$line; cat; }";
    let command = "-c 'read -r line; echo got-$line; exec sleep 60'";
    shell.enter(&format!("$DLOCK run $NAME {command} | {pager}"))?.see("cat; }")?;
    shell.answer("command")?;
    shell.answer("pager")?;
    shell.press("\x03")?.see("prompt> ")?;
    world.is_free()
}

fn the_terminal_is_mended_after_a_killed_command(world: &World) -> Result<()> {
    let mut shell = Shell::start(world)?;
    shell.enter("before=$(stty -g); $DLOCK run $NAME -c 'stty -echo; kill -9 $$'")?;
    shell.ended_with(137)?;
    shell.enter("test $(stty -g) = $before")?.ended_with(0).map(drop)
}
