//! TLS, passwords and ACLs. The user has the least rights, and none outside `/dlock`.

use anyhow::{Context, Result};
use dlock_conformance::server::{PASSWORD, Setup};
use dlock_zk::{Builder, ErrorKind, Options};

#[tokio::test]
async fn only_the_right_credentials_and_certificates_get_in() -> Result<()> {
    let servers = Setup::named("zk-secure")?.start().await?;
    let (url, files) = (servers.url(), servers.certificates().context("no certificates")?);
    let key = std::fs::read_to_string(&files.key)?;
    let secrets = [PASSWORD, "mistaken-s3cret", key.lines().nth(1).context("no key")?];
    let discreet = |text: String| {
        let bytes = |secret: &str| format!("{:?}", secret.as_bytes()).replace(['[', ']'], "");
        let shown = |secret: &&str| text.contains(secret) || text.contains(&bytes(secret));
        assert!(!secrets.iter().any(shown), "{text}");
    };

    let builder = Builder::<Options>::from_url(&url)?;
    discreet(format!("{builder:?}"));
    let locks = builder.connect().await?;
    let guard = locks.mutex("a").lock().await?;
    discreet(format!("{locks:?} {guard:?}"));

    let node = format!("/dlock/a/{}", locks.status("a").await?[0].id);
    for command in [&["delete", &node][..], &["set", &node, "x"]] {
        let refusal = servers.admin(0, command).await.expect_err("a stranger changed the node");
        assert!(format!("{refusal:#}").contains("Insufficient permission"), "{refusal:#}");
    }
    guard.unlock().await?;

    let without = |key: &str, path: &str| url.replace(&format!("&{key}={path}"), "");
    let anonymous =
        without("tls_cert", &files.cert).replace(&format!("&tls_key={}", files.key), "");
    for (url, kind, cause) in [
        (url.replace(PASSWORD, secrets[1]), ErrorKind::Denied, "password"),
        (url.replace(&files.ca, &files.wrong_ca), ErrorKind::Unavailable, "certificate"),
        (url.replace("127.0.0.1", "localhost"), ErrorKind::Unavailable, "certificate"),
        (anonymous, ErrorKind::Unavailable, "certificate"),
        (url.split('?').take(1).collect(), ErrorKind::Unavailable, "TLS"),
    ] {
        let error = dlock_zk::connect(&url).await.expect_err(cause);
        assert!(error.kind() == kind && error.to_string().contains(cause), "{cause}: {error:?}");
        discreet(format!("{error:?}"));
    }

    let elsewhere = dlock_zk::connect(&format!("{url}&prefix=other")).await?;
    assert_eq!(elsewhere.mutex("a").try_lock().await.unwrap_err().kind(), ErrorKind::Denied);
    Ok(())
}

#[tokio::test]
async fn a_password_in_a_connect_string_is_refused_and_not_shown() {
    let options = Options::new("app:s3/cret@127.0.0.1");
    assert!(!format!("{options:?}").contains("cret"));
    let error = dlock_zk::builder(options).connect().await.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("digest"));
}

#[tokio::test]
async fn a_server_that_enforces_a_login_gets_it_in_time() -> Result<()> {
    let enforce =
        ["-Dzookeeper.enforce.auth.enabled=true", "-Dzookeeper.enforce.auth.schemes=digest"];
    let servers = Setup::named("zk")?.with_args(enforce).start().await?;
    let options = Options::new(&servers.addresses()[0].to_string());
    let error = dlock_zk::builder(options.clone()).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    let locks = dlock_zk::builder(options.digest("app", PASSWORD)).connect().await?;
    Ok(locks.mutex("a").lock().await?.unlock().await?)
}
