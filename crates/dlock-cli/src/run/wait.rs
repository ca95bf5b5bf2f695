//! Taking the lock, and telling a person why that takes time.

use std::convert::Infallible;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use dlock_any::{Entry, Guard, Locks, Result, backend::escape};

use super::Terminal;
use crate::{args::Run, text};

/// `None` means busy.
pub(super) async fn acquire(
    locks: &Locks,
    options: &Run,
    terminal: &Terminal,
) -> Result<Option<Guard>> {
    let name = &options.name;
    // The three primitives have the same methods under different names, and no trait.
    macro_rules! take {
        ($lock:expr, $wait:ident, $try_for:ident) => {{
            let mut lock = $lock.hold_at_least(options.hold_at_least.unwrap_or_default());
            if let Some(limit) = options.hold_at_most {
                lock = lock.hold_at_most(limit);
            }
            match options.patience() {
                Some(patience) => lock.$try_for(patience).await,
                None => lock.$wait().await.map(Some),
            }
        }};
    }
    let taking = async {
        match options.permits {
            Some(permits) => take!(locks.semaphore(name, permits.get()), acquire, try_acquire_for),
            None if options.shared => take!(locks.rw_lock(name), read, try_read_for),
            None => take!(locks.mutex(name), lock, try_lock_for),
        }
    };
    tokio::select! {
        guard = taking => guard,
        never = show_progress(locks, name, terminal), if stderr().is_terminal() => match never {},
    }
}

async fn show_progress(locks: &Locks, name: &str, terminal: &Terminal) -> Infallible {
    let mut shown = String::new();
    tokio::time::sleep(Duration::from_millis(250)).await;
    loop {
        if !terminal.is_background() {
            let line = match locks.status(name).await {
                Ok(entries) => describe(&entries),
                Err(error) => error.to_string(),
            };
            if line != shown {
                text::say(&format!("waiting for {name:?}: {line}"));
                shown = line;
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn describe(entries: &[Entry]) -> String {
    let (holders, waiters): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.held);
    let held = match &holders[..] {
        [] if waiters.is_empty() => {
            "nobody holds it, but a server that has just restarted grants nothing for a while"
                .into()
        }
        [] => "nobody holds it".into(),
        [only] => format!("held by {}", text::who(only)),
        [first, rest @ ..] => format!("held by {} and {} more", text::who(first), rest.len()),
    };
    // Behind another kind of client, or on a backend without Order, there may be no queue.
    match waiters.iter().position(|entry| is_ours(entry)) {
        Some(ahead) => format!("{held}; place {} in the queue", ahead + 1),
        None => held,
    }
}

fn is_ours(entry: &Entry) -> bool {
    let host = escape(&gethostname::gethostname().to_string_lossy()).to_string();
    entry.holder.as_ref().is_some_and(|it| it.pid == std::process::id() && it.host == host)
}
