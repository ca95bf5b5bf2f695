//! The rules for stores that forget.

use std::time::Duration;

use humantime::format_duration;

use super::Url;
use crate::{Error, Result};

/// The rules for a store that comes back empty from a restart, and can evict keys.
///
/// Such a store grants nothing until every lease from before the restart must have ended, and keeps
/// its tokens above its own clock.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Forgetful {
    /// How long the server grants nothing after a restart or promotion: 10 s by default, and the
    /// same on every client. Zero turns the rule off, for development.
    pub restart_grace: Duration,
    /// Accepts a server that may evict a held lock. The default is `false`.
    pub allow_eviction: bool,
}

impl Default for Forgetful {
    fn default() -> Self {
        Self { restart_grace: Duration::from_secs(10), allow_eviction: false }
    }
}

impl Forgetful {
    /// Takes the parameters `restart_grace` and `allow_eviction`.
    pub fn from_url(url: &mut Url) -> Result<Self> {
        let default = Self::default();
        Ok(Self {
            restart_grace: url.take_duration("restart_grace")?.unwrap_or(default.restart_grace),
            allow_eviction: url.take_bool("allow_eviction")?.unwrap_or(default.allow_eviction),
        })
    }

    /// Refuses a lease that would outlast the grace, and a grace of over a day.
    pub fn check_ttl(&self, ttl: Duration) -> Result<()> {
        if self.restart_grace > super::Settings::MAX_TTL {
            return Err(Error::invalid("restart_grace is at most 24h"));
        }
        if self.restart_grace.is_zero() || ttl <= self.restart_grace {
            return Ok(());
        }
        let (ttl, grace) = (format_duration(ttl), format_duration(self.restart_grace));
        Err(Error::invalid(format!(
            "a ttl of {ttl} would outlast the restart grace of {grace}: \
             set restart_grace={} on every client",
            ttl.to_string().replace(' ', "")
        )))
    }

    /// Refuses a server that evicts, unless that is allowed. `fix` says which setting to change.
    pub fn check_eviction(&self, evicts: bool, fix: &str) -> Result<()> {
        if !evicts || self.allow_eviction {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the server may evict a held lock: {fix}, or accept the risk with allow_eviction=true"
        )))
    }

    /// The grace left to a server that has surely served for `uptime`, if there is any.
    pub fn paused_for(&self, uptime: Duration) -> Option<Duration> {
        self.restart_grace.checked_sub(uptime).filter(|left| !left.is_zero())
    }
}
