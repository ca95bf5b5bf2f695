//! URLs, names and stored records.

use std::time::Duration;

use dlock_core::backend::{Url, escape, unescape};
use dlock_core::memory::{Memory, connect};
use dlock_core::{Builder, Entry, ErrorKind, Mode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[tokio::test]
async fn ordinary_spellings_of_a_url_mean_the_same() {
    let first = connect("memory://spelling?ttl=90s").await.unwrap();
    let _guard = first.mutex("a").lock().await.unwrap();
    for url in ["MEMORY://Spelling/?ttl=1m30s", " memory://spelling?TTL=1m%2030s\n"] {
        let locks = connect(url).await.unwrap();
        assert_eq!(locks.ttl(), Duration::from_secs(90));
        assert!(locks.mutex("a").try_lock().await.unwrap().is_none(), "{url}");
    }
}

#[test]
fn a_url_has_several_hosts_and_is_percent_decoded() {
    let mut url = Url::parse("zk://a%40b:p%2Fw@d@One,[::1]:2,10.0.0.1:3/x/y%20z/?k=%26").unwrap();
    let hosts: Vec<_> = url.hosts(1).unwrap().iter().map(ToString::to_string).collect();
    assert_eq!(hosts, ["one:1", "[::1]:2", "10.0.0.1:3"]);
    assert_eq!((url.username(), url.password()), (Some("a@b"), Some("p/w@d")));
    assert_eq!(url.path(), "x/y z");
    assert_eq!(url.take("k").as_deref(), Some("&"));
    assert!(!format!("{url:?}").contains("p/w"));
}

#[tokio::test]
async fn a_bad_url_names_its_fault_and_shows_no_secret() {
    for (url, cause) in [
        ("user:hunter2@host", "scheme"),
        ("redis://user:hunter2@host", "memory://"),
        ("memory://user:hunter2", "port"),
        ("memory://user:12/hunter2@host", "%2F"),
        ("memory://user:12?hunter2@host", "%3F"),
        ("memory://user:12#hunter2@host", "%23"),
        ("memory://a,,b", "empty host"),
        ("memory://?password=hunter2", "unknown parameter \"password\""),
        ("memory://?ttl=1s&ttl=2s", "twice"),
        ("memory://?ttl=10", "unit"),
        ("memory://?ttl=0s", "100ms to 24h"),
        ("memory://?ttl=999years", "100ms to 24h"),
    ] {
        let error = connect(url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{url}");
        let text = format!("{error} {error:?}");
        assert!(text.contains(cause) && !text.contains("hunter2"), "{url}: {text}");
    }
}

#[test]
fn a_stored_record_keeps_its_format() {
    let entry = Entry::new("id", b"dlock1 p3 1700000000000 42 web-1 nightly\n run");
    let holder = entry.holder.unwrap();
    assert_eq!(entry.mode, Mode::Permit(3.try_into().unwrap()));
    assert_eq!(entry.since, Some(std::time::UNIX_EPOCH + Duration::from_secs(1_700_000_000)));
    assert_eq!((&*holder.host, holder.pid, &*holder.label), ("web-1", 42, "nightly\n run"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_escaped_name_is_one_plain_segment(name in "[./% a\\x00é😀]{1,6}") {
        let segment = escape(&name).to_string();
        prop_assert!(segment.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
        prop_assert!(segment != "." && segment != "..");
        prop_assert_eq!(unescape(&segment), name);
    }

    #[test]
    fn no_url_panics_or_shows_its_password(before in "[a:/?#@%,\\[]{0,4}", after in "[a:/?#@%,\\]=]{0,4}") {
        let url = format!("memory://user:{before}hunter2{after}@host");
        if let Err(error) = Builder::<Memory>::from_url(&url) {
            prop_assert!(!error.to_string().contains("hunter2"), "{}", error);
        }
    }
}
