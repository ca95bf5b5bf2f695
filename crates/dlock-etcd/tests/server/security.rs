//! TLS, passwords and rights.

use dlock_conformance::server::{PASSWORD, USER};
use dlock_etcd::{Builder, Error, ErrorKind, Options};

use super::*;

fn assert_fails(error: &Error, kind: ErrorKind, cause: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    let sources = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    sources.for_each(|it| assert!(!format!("{it} {it:?}").contains(PASSWORD), "{it:?}"));
}

#[tokio::test]
async fn bad_credentials_fail_at_connect_and_name_the_cause() -> Result<()> {
    use ErrorKind::{Denied, Unavailable};

    let servers = Setup::named("etcd-secure")?.start().await?;
    let (url, tls) = (servers.url(), servers.certificates().context("no certificates")?);
    for (url, kind, cause) in [
        (url.replace(PASSWORD, &format!("{PASSWORD}x")), Denied, "authentication failed"),
        (url.replace(&format!("{USER}:{PASSWORD}@"), ""), Denied, "permission denied"),
        (format!("{url}&prefix=/other/"), Denied, "permission denied"),
        (url.replace(&tls.ca, &tls.wrong_ca), Unavailable, "UnknownIssuer"),
        (url.replace("127.0.0.1", "localhost"), Unavailable, "not valid for name"),
    ] {
        assert_fails(&dlock_etcd::connect(&url).await.unwrap_err(), kind, cause);
    }
    assert!(!format!("{:?}", Builder::<Options>::from_url(&url)?).contains(PASSWORD));
    Ok(())
}

#[tokio::test]
async fn a_name_without_the_write_right_fails_alone() -> Result<()> {
    let servers = Setup::named("etcd-secure")?.start().await?;
    for (right, keys) in [("read", "/jobs/"), ("readwrite", "/jobs/ours/")] {
        servers.admin(0, &["role", "grant-permission", USER, "--prefix", right, keys]).await?;
    }
    let locks = dlock_etcd::connect(&format!("{}&prefix=/jobs/", servers.url())).await?;
    let (ours, theirs) = (locks.mutex("ours"), locks.mutex("theirs"));
    let (ours, theirs) = tokio::join!(ours.lock(), theirs.lock());
    assert_fails(&theirs.unwrap_err(), ErrorKind::Denied, "permission denied");
    Ok(ours?.unlock().await?)
}

#[tokio::test]
async fn requests_and_watches_outlive_their_auth_token() -> Result<()> {
    let servers = Setup::named("etcd-secure")?.with_args(["--auth-token-ttl=2"]).start().await?;
    let locks = dlock_etcd::connect(&format!("{}&{LONG}", servers.url())).await?;
    for pause in [4, 0] {
        let guard = locks.mutex("a").lock().await?;
        let waiter = enqueue(&locks, "a").await?;
        sleep(Duration::from_millis(200)).await;
        guard.unlock().await?;
        granted(waiter).await?.unlock().await?;
        sleep(Duration::from_secs(pause)).await;
    }
    Ok(())
}
