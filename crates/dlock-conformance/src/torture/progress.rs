//! The check that clients carry on.

use std::time::Duration;

use tokio::time::sleep;

use super::history::{Breach, Finding, Time, now};

/// Far longer than an election and a restart grace, so that only a lock or client that is stuck fails.
pub(crate) const STUCK: Duration = Duration::from_secs(30);

/// Waits until each client has been `granted` its name anew, and otherwise says which was not.
pub(crate) async fn progress(
    mut pairs: Vec<(usize, &str)>,
    granted: impl Fn(usize, &str, Time) -> bool,
) -> Option<Finding> {
    let since = now();
    loop {
        pairs.retain(|(client, name)| !granted(*client, name, since));
        let (_, name) = pairs.first()?;
        if now() > since + STUCK {
            let detail = format!("for {STUCK:?}, these clients did not get these locks: {pairs:?}");
            return Some(Finding {
                breach: Breach::Blocked,
                name: Some((*name).into()),
                at: since,
                detail,
            });
        }
        sleep(Duration::from_millis(100)).await;
    }
}
