//! The command line, and its help.

use std::{ffi::OsString, num::NonZeroU32, time::Duration};

use clap::{Args, Parser, Subcommand, ValueHint};

use crate::{failure, text};

const EXAMPLES: &str = "\
Examples:
  export DLOCK_URL=redis://127.0.0.1:6379
  dlock check                        see what this set-up guarantees
  dlock run backup -- ./backup.sh    run on one host at a time
  dlock status backup                see who has the lock
  dlock revoke backup                ask them to stop";

const RUN_EXAMPLES: &str = "\
Examples:
  dlock run migrate -- ./migrate up                    wait for the lock
  dlock run -w 30 deploy -c 'make && make deploy'      give up after 30 s
  dlock run -n -E 0 --hold-at-least 1m mail -- ./mail  in every host's crontab: one host runs it
  dlock run --permits 3 export -- ./export.sh          at most three at a time

The command gets DLOCK_NAME, and the fencing token in DLOCK_TOKEN. If the lock cannot be kept,
its process group gets TERM and then KILL, before the server can grant the lock again.

Exit codes:
  the command's own, or 128 + n for signal n
  1    busy (see -E)      69  server unavailable    75   lock lost
  64   usage              71  local system error    126, 127  the command cannot run";

/// Locks for a fleet, on Redis, MySQL, etcd or ZooKeeper
#[derive(Parser)]
#[command(name = "dlock", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub server: Server,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Args)]
pub(crate) struct Server {
    /// The server: redis://, redlock://, mysql://, etcd:// or zk://
    ///
    /// If it has a password, set DLOCK_URL instead: other users can read a command's arguments.
    #[arg(long, global = true, env = "DLOCK_URL", hide_env_values = true, help_heading = "Server")]
    pub url: Option<String>,

    /// The lease: how long a dead holder blocks others [default: the URL's ttl, or 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = time, help_heading = "Server")]
    pub ttl: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command under a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),

    /// Show who holds a lock and who waits for it
    #[command(after_help = "Example:\n  dlock status backup --json | jq -r '.holders[].host'")]
    Status {
        /// The lock
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Show the locks in use, with their holders and waiters
    #[command(after_help = "Example:\n  dlock list invoice:")]
    List {
        /// Only names that start with this
        prefix: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Ask a lock's holders to stop
    ///
    /// Each is told at its next renewal. The next waiter gets in only when they have stopped, or
    /// their leases have ended.
    #[command(after_help = "Example:\n  dlock revoke backup")]
    Revoke {
        /// The lock
        name: String,
        /// Delete the holders at once. One that is alive then works on beside its successor
        #[arg(long)]
        force: bool,
    },

    /// Take a test lock, and report on the server and what it guarantees
    #[command(after_help = "Example:\n  dlock check --url zk://127.0.0.1:2181 --ttl 5s")]
    Check,

    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(dlock completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct Run {
    /// Fail if the lock is busy
    #[arg(short, long, aliases = ["nb", "nonblocking"])]
    pub nonblock: bool,

    /// Fail if the lock is still busy after this long
    #[arg(short, long, alias = "timeout", value_name = "SECONDS", value_parser = time)]
    pub wait: Option<Duration>,

    /// The exit code for a busy lock
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = 1)]
    pub conflict_exit_code: u8,

    /// Take a read lock, which other readers share
    #[arg(short, long, overrides_with = "exclusive")]
    pub shared: bool,

    /// Take the lock alone, which is the default
    #[arg(short = 'x', short_alias = 'e', long)]
    pub exclusive: bool,

    /// Take one of N permits
    #[arg(long, value_name = "N", conflicts_with_all = ["shared", "exclusive"])]
    pub permits: Option<NonZeroU32>,

    /// Keep the lock this long, even if the command ends sooner
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub hold_at_least: Option<Duration>,

    /// End the command in time to free the lock after this long
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub hold_at_most: Option<Duration>,

    /// Text that `dlock status` shows beside this process
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,

    /// Run this with `$SHELL -c`, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "STRING", conflicts_with = "command")]
    script: Option<OsString>,

    /// The lock: 1 to 255 bytes
    pub name: String,

    /// The program and its arguments
    #[arg(required_unless_present = "script", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Cli {
    /// Reads the arguments, or else prints the help or the mistake and gives the exit code.
    pub(crate) fn try_read() -> Result<Self, u8> {
        Self::try_parse().map_err(|error| {
            if !error.use_stderr() {
                return error.print().map_or(failure::SYSTEM, |()| 0);
            }
            // clap quotes the argument that it cannot place, and that may be the URL.
            let mut message = error.to_string();
            for argument in std::env::args_os() {
                if let Some(secret) = secret(&argument.to_string_lossy()) {
                    message = message.replace(secret, "***");
                }
            }
            text::complain(message.trim_end());
            failure::USAGE
        })
    }
}

impl Run {
    /// How long to wait for the lock, if not for ever.
    pub(crate) fn patience(&self) -> Option<Duration> {
        if self.nonblock { Some(Duration::ZERO) } else { self.wait }
    }

    /// The program and its arguments.
    pub(crate) fn argv(&self) -> Vec<OsString> {
        let Some(script) = &self.script else { return self.command.clone() };
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
        vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), script.clone()]
    }
}

/// All of a URL after its scheme, if that may hold a password, however malformed it is.
fn secret(argument: &str) -> Option<&str> {
    let (_, rest) = argument.split_once("://")?;
    (rest.contains('@') || rest.to_ascii_lowercase().contains("password=")).then_some(rest)
}

/// Seconds, as flock takes them, or a time with units, as URLs do.
fn time(text: &str) -> Result<Duration, &'static str> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.ok_or("expected seconds, such as 2.5, or a time such as 500ms or 1m30s")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(line: &str) -> Run {
        match Cli::try_parse_from(line.split(' ')).map(|cli| cli.action) {
            Ok(Action::Run(run)) => run,
            _ => panic!("{line} is not a run"),
        }
    }

    #[test]
    fn flags_after_the_program_are_its_own() {
        for line in ["dlock run -n a -- ls -s", "dlock run a -n -- ls -s", "dlock run -n a ls -s"] {
            let run = run(line);
            assert!(run.nonblock && !run.shared, "{line}");
            assert_eq!(run.argv(), ["ls", "-s"], "{line}");
        }
    }

    #[test]
    fn the_last_of_shared_and_exclusive_wins() {
        assert!(run("dlock run -x -s a true").shared);
        assert!(!run("dlock run -s -x a true").shared);
    }

    #[test]
    fn spellings_of_a_time_agree() {
        for text in ["1.5", "1.5s", "1500ms", "1s 500ms"] {
            assert_eq!(time(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e30", "soon"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
