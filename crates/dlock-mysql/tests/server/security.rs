//! TLS, passwords and rights. The set-up's user has the least rights that the docs give.

use anyhow::Result;
use dlock_conformance::server::{PASSWORD, USER};
use dlock_mysql::{Builder, ErrorKind, Options, connect};

use crate::{Db, LONG, enqueue, granted, refused};

crate::tests![
    wrong_credentials_and_certificates_are_denied_and_show_no_secret,
    each_of_the_least_rights_is_needed,
    a_waiter_under_another_user_gets_in_at_its_renewal,
];

async fn wrong_credentials_and_certificates_are_denied_and_show_no_secret(db: &Db) -> Result<()> {
    let (url, files) = (db.0.url(), db.0.certificates().expect("a secured set-up"));
    let bare = url.split('?').next().unwrap_or_default();
    for (url, cause) in [
        (url.replace(PASSWORD, &format!("{PASSWORD}2")), "Access denied"),
        (url.replace(&files.ca, &files.wrong_ca), "UnknownIssuer"),
        (url.replace("127.0.0.1", "localhost"), "not valid for name"),
        (format!("{bare}?tls_ca={}", files.ca), "Access denied"),
        (bare.to_owned(), "Access denied"),
    ] {
        let error = refused(connect(&url).await, ErrorKind::Denied, cause)?;
        assert!(!format!("{error:?}").contains(PASSWORD));
    }
    let locks = connect(&url).await?;
    let shown = format!("{:?} {locks:?}", Builder::<Options>::from_url(&url)?);
    assert!(!shown.contains(PASSWORD) && !shown.contains("PRIVATE KEY"), "{shown}");
    Ok(locks.close().await?)
}

async fn each_of_the_least_rights_is_needed(db: &Db) -> Result<()> {
    let use_a_lock = async || {
        let locks = connect(&format!("{}&ttl=2s", db.0.url())).await?;
        let result = async { locks.mutex("a").lock().await?.unlock().await }.await;
        result.and(locks.close().await)
    };
    for right in ["CREATE", "SELECT", "INSERT", "UPDATE", "DELETE"] {
        db.admin(&format!("REVOKE {right} ON dlock.* FROM {USER}")).await?;
        refused(use_a_lock().await, ErrorKind::Denied, &format!("{right} command denied"))?;
        db.admin(&format!("GRANT {right} ON dlock.* TO {USER}")).await?;
    }
    // Once the tables are there.
    db.admin(&format!("DELETE FROM distributed_lock; REVOKE CREATE ON dlock.* FROM {USER}"))
        .await?;
    use_a_lock().await?;
    db.admin(&format!("GRANT CREATE ON dlock.* TO {USER}")).await.map(drop)
}

async fn a_waiter_under_another_user_gets_in_at_its_renewal(db: &Db) -> Result<()> {
    let rights = "SELECT, INSERT, UPDATE, DELETE ON dlock.*";
    db.admin(&format!("GRANT {rights} TO other IDENTIFIED BY '{PASSWORD}'")).await?;
    let holder = connect(&format!("{}&{LONG}", db.0.url())).await?;
    let url = db.0.url().replace(&format!("//{USER}:"), "//other:");
    let waiter = connect(&format!("{url}&ttl=2s")).await?;
    let guard = holder.mutex("a").lock().await?;
    let next = enqueue(&waiter, "a").await?;
    guard.unlock().await?;
    granted(next).await?.unlock().await?;
    holder.close().await?;
    Ok(waiter.close().await?)
}
