//! Starting the command as if the supervisor were not there.

use std::ffi::{CString, OsString};
use std::os::{fd::RawFd, unix::ffi::OsStringExt};

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags as Flags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal::*};
use nix::unistd::Pid;

use super::group::Group;

/// Starts the command as the leader of a new group, with the descriptor `input` as its standard
/// input. `std::process::Command` can neither take a descriptor's number nor clear the signal mask.
pub(super) fn spawn(argv: Vec<OsString>, input: RawFd, token: u64) -> nix::Result<Group> {
    let mut files = PosixSpawnFileActions::init()?;
    files.add_dup2(input, 0)?;
    files.add_close(input)?;

    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_pgroup(Pid::from_raw(0))?;
    attributes.set_sigmask(&SigSet::empty())?;
    // Rust ignores the first. The other two are how the command asks for the terminal.
    attributes.set_sigdefault(&SigSet::from_iter([SIGPIPE, SIGTTIN, SIGTTOU]))?;
    attributes.set_flags(
        Flags::POSIX_SPAWN_SETPGROUP | Flags::POSIX_SPAWN_SETSIGMASK | Flags::POSIX_SPAWN_SETSIGDEF,
    )?;

    let inherited = std::env::vars_os().filter(|(key, _)| key != "DLOCK_TOKEN");
    let variables = inherited.chain([("DLOCK_TOKEN".into(), token.to_string().into())]);
    let environment =
        c_strings(variables.map(|(key, value)| OsString::from_iter([key, "=".into(), value])))?;

    let start = |argv: Vec<CString>| {
        let program = argv.first().ok_or(Errno::ENOENT)?;
        posix_spawnp(program, &files, &attributes, &argv, &environment).map(Group)
    };
    match start(c_strings(argv.clone())?) {
        // A script without `#!` is the shell's to run, as it is for flock and execvp(3).
        Err(Errno::ENOEXEC) => {
            let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from);
            start(c_strings(shell.into_iter().chain(argv))?)
        }
        started => started,
    }
}

fn c_strings(words: impl IntoIterator<Item = OsString>) -> nix::Result<Vec<CString>> {
    words.into_iter().map(|word| CString::new(word.into_vec()).or(Err(Errno::EINVAL))).collect()
}
