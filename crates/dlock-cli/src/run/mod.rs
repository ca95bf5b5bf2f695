//! `dlock run`.
//!
//! ```text
//! dlock ─── lock-supervisor ─── command and its descendants
//! ```
//!
//! Each of the three has its own process group. `dlock` stays in the caller's, holds the lock, and
//! tells the [`supervisor`] until when it is safe. The supervisor starts the command and ends it by
//! that time, whatever becomes of `dlock`. If the supervisor dies, `dlock` ends the command.

mod group;
mod job;
mod link;
mod signals;
mod spawn;
mod supervisor;
mod terminal;
mod wait;

use dlock_any::{ErrorKind, Guard, Locks};
use nix::sys::signal::Signal;

use self::job::{Ending, Job};
use self::link::Link;
use self::signals::Signals;
pub(crate) use self::supervisor::{is_supervisor, supervise};
use self::terminal::Terminal;
use crate::args::{Run, Server};
use crate::connect::{connect, leave};
use crate::failure::{Result, signalled};
use crate::{block_on, text};

pub(crate) fn run(server: &Server, options: &Run) -> Result<u8> {
    let url = server.url(options.label.as_deref())?;
    let mut signals = Signals::catch()?;
    let terminal = Terminal::open(nix::unistd::getpgrp());
    block_on(async {
        // First, so that it loads while we connect.
        let link = supervisor::start(options)?;
        let ending = lock_and_run(&url, options, link, &mut signals, &terminal).await?;
        if ending.interrupted && ending.code == signalled(Signal::SIGINT as i32) {
            terminal.end_by_ctrl_c(ending.had_terminal);
        }
        Ok(ending.code)
    })
}

async fn lock_and_run(
    url: &str,
    options: &Run,
    link: Link,
    signals: &mut Signals,
    terminal: &Terminal,
) -> Result<Ending> {
    let locks = match signals.unless_interrupted(connect(url)).await {
        Ok(locks) => locks?,
        Err(signal) => return Ok(Ending::by(signal)),
    };
    let ending = match signals.unless_interrupted(wait::acquire(&locks, options, terminal)).await {
        Ok(Ok(Some(guard))) => {
            let ending = Job::new(&guard, locks.ttl(), options, link, terminal).run(signals).await;
            release(&locks, guard, ending, signals).await
        }
        Ok(Ok(None)) => {
            text::hint(&format!("{:?} is busy", options.name));
            Ok(Ending { code: options.conflict_exit_code, ..Ending::default() })
        }
        Ok(Err(error)) => Err(error.into()),
        Err(signal) => Ok(Ending::by(signal)),
    };
    leave(&locks).await;
    ending
}

/// Gives the lock up, now that no process of the command is left.
async fn release(
    locks: &Locks,
    guard: Guard,
    ending: Ending,
    signals: &mut Signals,
) -> Result<Ending> {
    // A lease that ran out only after the command had ended did no harm.
    if ending.lost || !guard.is_held() {
        return Ok(ending);
    }
    match guard.unlock().await {
        Err(error) if error.kind() == ErrorKind::Lost => return Err(error.into()),
        Err(error) => text::say(&format!("the lock stays until its lease ends: {error}")),
        Ok(()) if ending.interrupted => {}
        // This is where `--hold-at-least` waits.
        Ok(()) => drop(signals.unless_interrupted(locks.close()).await),
    }
    Ok(ending)
}
