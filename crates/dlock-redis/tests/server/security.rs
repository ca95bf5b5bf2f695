//! TLS and passwords. The conformance suite runs on the same set-up, with the least rights.

use anyhow::{Context, Result};
use dlock_conformance::server::{PASSWORD, Setup};
use dlock_redis::{Builder, ErrorKind, Options};

use crate::{LONG, connect, expect_error, start};

#[tokio::test]
async fn a_wrong_password_or_authority_is_denied_and_no_secret_shows() -> Result<()> {
    let (servers, other) = tokio::try_join!(start("redis-secure"), start("redis-secure"))?;
    let url = servers.url();
    let ours = servers.certificates().context("no certificates")?;
    let theirs = other.certificates().context("no certificates")?;

    let locks = connect(&url, LONG).await?;
    let guard = locks.mutex("a").lock().await?;
    let mut shown = format!("{locks:?} {guard:?} {:?}", Builder::<Options>::from_url(&url)?);
    for (url, cause) in [
        (url.replace(PASSWORD, &format!("{PASSWORD}-not")), "WRONGPASS"),
        (url.replace(&format!(":{PASSWORD}"), ""), "WRONGPASS"),
        (url.replace(&ours.ca, &theirs.ca), "certificate"),
        (format!("{url}&prefix=elsewhere:"), "prefix"),
    ] {
        shown +=
            &format!("{:?}", expect_error(connect(&url, LONG).await, ErrorKind::Denied, cause)?);
    }
    assert!(!shown.contains(PASSWORD) && !shown.contains("PRIVATE KEY"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_server_that_repeats_an_unknown_command_does_not_show_the_password() -> Result<()> {
    let setup = Setup::named("redis")?.with_args(["--rename-command", "HELLO", "GREET"]);
    let servers = setup.start().await?;
    let url = format!("redis://:{PASSWORD}@{}", servers.addresses()[0]);
    let error = expect_error(connect(&url, LONG).await, ErrorKind::Unsupported, "Redis 7")?;
    assert!(
        !format!("{error:?}").contains(PASSWORD) && std::error::Error::source(&error).is_none()
    );
    Ok(())
}
