//! How the kit starts a memcached.

use dlock_conformance::server::{Custom, Setup};

/// A server with memcached's defaults, so it evicts.
pub fn memcached() -> Setup {
    let server = Custom {
        // The image that `scripts/install memcached` builds. `Some("memcached:1.6")` names another.
        image: None,
        command: ["memcached", "-u", "root", "-l", "{host}", "-p", "{port}"].map(Into::into).into(),
        probe: "version\r\n".into(),
        ready: "VERSION".into(),
        url: |addresses| format!("memcached://{}", addresses[0]),
        forgets: true,
    };
    Setup::custom("memcached", server)
}
