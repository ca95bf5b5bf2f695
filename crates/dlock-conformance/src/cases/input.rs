//! Input that is bad, or only odd.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dlock_core::backend::Settings;
use dlock_core::{Error, ErrorKind};

use super::checks::expect_error;
use crate::harness::{Case, Context, LONG, Load, PATIENCE, SLACK, case, skip, soon, with, within};
use crate::proxy::Direction;
use crate::server::PASSWORD;

pub(super) fn general() -> Vec<Case> {
    vec![
        case!(Names, odd_names_stay_text).load(Load::Brisk),
        case!(Names, the_longest_names_differ_in_their_last_byte).load(Load::Brisk),
    ]
}

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(Names, bad_names_are_refused_before_any_io),
        case!(HonestErrors, bad_urls_are_refused),
        case!(HonestErrors, extreme_leases_give_an_error_or_a_lock),
        case!(HonestErrors, extreme_waits_and_limits_work),
        case!(HonestErrors, an_unreachable_server_is_unavailable),
        case!(HonestErrors, a_wrong_password_is_denied_and_not_shown),
    ]
}

async fn bad_names_are_refused_before_any_io(cx: &Context) -> Result<()> {
    // Where there is a network, it is cut: I/O would end in another error.
    let client = match cx.proxy() {
        Ok(proxy) => {
            let client = cx.connect(&cx.url_via(proxy.addresses(), LONG)).await?;
            proxy.refuse();
            client
        }
        Err(_) => cx.client(LONG).await?,
    };
    for name in [String::new(), "a".repeat(256), "\u{e4}".repeat(128)] {
        let (what, mutex) = (format!("a name of {} bytes", name.len()), client.mutex(&name));
        let errors = async {
            [
                mutex.lock().await.map(drop),
                mutex.try_lock().await.map(drop),
                client.lock_all(["a", &name]).await.map(drop),
                client.election(&name).campaign("").await.map(drop),
            ]
        };
        for result in within(SLACK, &what, errors).await? {
            let error = expect_error(&what, result, ErrorKind::InvalidInput)?;
            ensure!(error.to_string().contains("name"), "{error:?} does not name the cause");
        }
    }
    Ok(())
}

/// Holds all of the names at once, and has another client find each busy, and then free.
async fn hold_all(cx: &Context, names: &[String]) -> Result<()> {
    let (a, b) = (cx.client(LONG).await?, cx.observer().await?);
    let mut guards = Vec::new();
    for name in names {
        guards.push(a.lock(name).take_now().await.with_context(|| format!("taking {name:?}"))?);
    }
    for guard in guards {
        let lock = b.lock(guard.name());
        lock.expect_busy("it is held").await?;
        guard.unlock().await?;
        lock.take_now().await?.unlock().await?;
    }
    Ok(())
}

async fn odd_names_stay_text(cx: &Context) -> Result<()> {
    let names = [
        ".",
        "..",
        "/",
        "//",
        "../a",
        " ",
        "\0",
        "\n",
        "\r\nPING\r\n",
        "\t",
        "\u{7f}",
        "'",
        "\"",
        "`",
        "\\",
        "' OR '1'='1",
        "?",
        "%",
        "%00",
        "*",
        "[",
        "]]",
        "{}",
        "}{",
        "$(a)",
        "-1",
        "NULL",
        "\u{feff}",
        "\u{ffff}",
        "\u{10ffff}",
        "a-lock-0000000001",
    ];
    // Alone, as some are special only so. No other case uses a name without a prefix, but this one
    // runs for several kinds of lock.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = TURN.lock().await;
    hold_all(cx, &names.map(String::from)).await?;
    drop(turn);
    hold_all(cx, &names.map(|name| cx.name(name))).await
}

async fn the_longest_names_differ_in_their_last_byte(cx: &Context) -> Result<()> {
    let room = 254 - cx.name("").len();
    let stems =
        ["a".repeat(room), "/".repeat(room), "\u{20ac}".repeat(room / 3) + &" ".repeat(room % 3)];
    let names =
        stems.iter().flat_map(|stem| ['1', '2'].map(|last| cx.name(&format!("{stem}{last}"))));
    hold_all(cx, &names.collect::<Vec<_>>()).await
}

async fn refused(cx: &Context, what: &str, url: &str, kind: ErrorKind) -> Result<Error> {
    let result = within(Settings::CONNECT_TIMEOUT + SLACK, what, cx.dial(url)).await?;
    let error = expect_error(what, result, kind)?;
    ensure!(!format!("{error} {error:?}").contains(PASSWORD), "{what} showed the password");
    Ok(error)
}

async fn bad_urls_are_refused(cx: &Context) -> Result<()> {
    let good = cx.url_without_ttl(None);
    let urls = [
        (String::new(), "scheme"),
        (good.replacen("://", " ", 1), "scheme"),
        (format!("no-{good}"), "scheme"),
        (with(&good, "colour=red"), "colour"),
        (with(&good, "ttl=soon"), "ttl"),
        (with(&good, "ttl=-1s"), "ttl"),
        (with(&good, "ttl=5s&ttl=6s"), "ttl"),
        (with(&good, &format!("prefix={}", "a".repeat(256))), "prefix"),
    ];
    for (url, cause) in urls {
        let what = format!("a URL with a bad {cause}");
        let error = refused(cx, &what, &url, ErrorKind::InvalidInput).await?;
        ensure!(error.to_string().contains(cause), "for {what}, {error:?} does not name the cause");
    }
    Ok(())
}

async fn extreme_leases_give_an_error_or_a_lock(cx: &Context) -> Result<()> {
    let url = |ttl| with(&cx.url_without_ttl(None), &format!("ttl={ttl}"));
    for ttl in ["0s", "500us", "18446744073709551615s"] {
        refused(cx, &format!("ttl={ttl}"), &url(ttl), ErrorKind::InvalidInput).await?;
    }
    for ttl in ["100ms", "1234ms", "24h"] {
        let name = cx.name(ttl);
        let attempt = async {
            let client = cx.dial(&url(ttl)).await?;
            let guard = client.lock(&name).lock().await?;
            Ok::<_, Error>((client, guard))
        };
        match within(PATIENCE, &format!("a lock with ttl={ttl}"), attempt).await? {
            Ok((client, guard)) => {
                ensure!(guard.valid_for() < client.ttl(), "a guard is valid beyond its lease");
                // So short a lease may end at any time, but the two must not hold together.
                drop(cx.observer().await?.lock(&name).try_lock().await?);
            }
            // A busy machine cannot answer within a fraction of the shortest lease.
            Err(error) if error.kind() == ErrorKind::Unavailable && ttl == "100ms" => {}
            Err(error) => ensure!(error.kind() == ErrorKind::InvalidInput, "ttl={ttl}: {error:?}"),
        }
    }
    Ok(())
}

async fn extreme_waits_and_limits_work(cx: &Context) -> Result<()> {
    let lock = cx.client(LONG).await?.lock(&cx.name("a"));
    for time in [Duration::from_nanos(1), Duration::MAX] {
        let guard = soon("a timed try", lock.try_lock_for(time)).await?;
        guard
            .with_context(|| format!("a try for {time:?} found a free lock busy"))?
            .unlock()
            .await?;
    }
    lock.hold_at_most(Duration::MAX).take().await?.unlock().await?;
    let guard = lock.hold_at_most(Duration::from_nanos(1)).take().await?;
    ensure!(!guard.is_held(), "a lock for a nanosecond is held");
    let none = lock.hold_at_most(Duration::ZERO).lock().await;
    expect_error("a lock for no time", none, ErrorKind::InvalidInput).map(drop)
}

async fn an_unreachable_server_is_unavailable(cx: &Context) -> Result<()> {
    let (refusing, silent) = (cx.proxy()?, cx.proxy()?);
    refusing.refuse();
    silent.silence(Direction::Both);
    let [refusing, silent] = [refusing, silent].map(|proxy| cx.url_via(proxy.addresses(), LONG));
    tokio::try_join!(
        refused(cx, "connecting to a server that resets", &refusing, ErrorKind::Unavailable),
        refused(cx, "connecting to a silent server", &silent, ErrorKind::Unavailable),
    )
    .map(drop)
}

async fn a_wrong_password_is_denied_and_not_shown(cx: &Context) -> Result<()> {
    let url = cx.url(LONG);
    if !url.contains(PASSWORD) {
        return Err(skip("the server asks for no password"));
    }
    let client = cx.connect(&url).await?;
    let guard = client.lock(&cx.name("a")).take().await?;
    let shown = format!("{:?} {:?} {guard:?}", *client, client.profile());
    ensure!(!shown.contains(PASSWORD), "Debug output shows the password");
    // The wrong one contains the right one, so one search covers both.
    let wrong = url.replace(PASSWORD, &format!("not-{PASSWORD}"));
    refused(cx, "a wrong password", &wrong, ErrorKind::Denied).await.map(drop)
}
