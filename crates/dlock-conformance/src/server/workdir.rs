//! The directory that holds a set-up's files while it runs.

use std::fs::{self, File};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tempfile::TempDir;

const PREFIX: &str = "dlock-servers-";

#[derive(Debug)]
pub(super) struct WorkDir {
    path: String,
    _lock: File,
    _dir: TempDir,
}

impl WorkDir {
    pub(super) fn create() -> Result<WorkDir> {
        sweep();
        let dir = tempfile::Builder::new()
            .prefix(&format!("{PREFIX}{}-", std::process::id()))
            .tempdir()?;
        let path =
            dir.path().to_str().context("the temporary directory's path is not UTF-8")?.to_owned();
        let lock = File::create(lock_file(&path))?;
        lock.lock()?;
        Ok(WorkDir { path, _lock: lock, _dir: dir })
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    /// A file that stays locked for as long as this process lives and wants the servers.
    pub(super) fn lock_file(&self) -> String {
        lock_file(&self.path)
    }
}

fn lock_file(dir: &str) -> String {
    format!("{dir}/lock")
}

/// Deletes the directories of processes that were killed. Another user's are not ours to delete.
fn sweep() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| is_dead(pid)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

pub(super) fn is_dead(pid: &str) -> bool {
    let pid = pid.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}
