//! `dlock status`, `list` and `revoke`. Each gives the text to print.

use std::collections::BTreeMap;

use dlock_any::{Entry, FencingToken, Locks, Mode};
use futures_util::TryStreamExt;
use serde::Serialize;

use crate::{connect::leave, failure::Result, text};

pub(crate) async fn status(locks: &Locks, name: &str, json: bool) -> Result<String> {
    let entries = locks.status(name).await?;
    leave(locks).await;
    if json {
        text::json(&Lock::new(name, &entries))
    } else if entries.is_empty() {
        Ok(format!("{name:?} is free\n"))
    } else {
        Ok(table(&BTreeMap::from([(name.into(), entries)])))
    }
}

pub(crate) async fn list(locks: &Locks, prefix: &str, json: bool) -> Result<String> {
    // The map sorts the locks, and drops one that two pages have.
    let listings = locks.list(prefix).map_ok(|listing| (listing.name, listing.entries));
    let all: BTreeMap<_, _> = listings.try_collect().await?;
    leave(locks).await;
    if json {
        text::json(&all.iter().map(|(name, entries)| Lock::new(name, entries)).collect::<Vec<_>>())
    } else {
        Ok(table(&all))
    }
}

pub(crate) async fn revoke(locks: &Locks, name: &str, force: bool) -> Result<String> {
    let holders = if force { locks.force_revoke(name).await? } else { locks.revoke(name).await? };
    leave(locks).await;
    if holders.is_empty() {
        return Ok(format!("Nobody holds {name:?}.\n"));
    }
    let who = holders.iter().map(text::who).collect::<Vec<_>>().join(", and ");
    Ok(if force {
        format!(
            "Deleted the hold on {name:?} of {who}.\n\
             If that holder is alive, it works on beside its successor until it notices.\n\
             Only the fencing token protects the resource meanwhile.\n"
        )
    } else {
        format!(
            "Asked {who} to give up {name:?}.\n\
             It is told at its next renewal. The lock is free once it stops, or its lease ends.\n"
        )
    })
}

fn table(locks: &BTreeMap<String, Vec<Entry>>) -> String {
    let header = ["NAME", "STATE", "MODE", "TOKEN", "AGE", "HOST", "PID", "LABEL"];
    let mut rows = vec![header.map(String::from)];
    for (name, entries) in locks {
        rows.extend(entries.iter().map(|entry| row(name, entry)));
    }
    text::table(&rows)
}

fn row(name: &str, entry: &Entry) -> [String; 8] {
    let state = match entry {
        Entry { revoked: true, .. } => "revoked",
        Entry { held: true, .. } => "holds",
        _ => "waits",
    };
    let holder = entry.holder.as_ref();
    let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
    [
        text::escape(name),
        state.into(),
        entry.mode.to_string(),
        or_dash(entry.token.map(|token| token.to_string())),
        or_dash(text::age(entry).map(text::whole_seconds)),
        or_dash(holder.map(|holder| text::escape(&holder.host))),
        or_dash(holder.map(|holder| holder.pid.to_string())),
        text::escape(&holder.map_or(format!("(not dlock) {}", entry.id), |it| it.label.clone())),
    ]
}

#[derive(Serialize)]
struct Lock<'a> {
    name: &'a str,
    holders: Vec<Claim<'a>>,
    waiters: Vec<Claim<'a>>,
}

#[derive(Serialize)]
struct Claim<'a> {
    id: &'a str,
    host: Option<&'a str>,
    pid: Option<u32>,
    label: Option<&'a str>,
    mode: &'static str,
    permits: Option<u32>,
    token: Option<u64>,
    age_seconds: Option<f64>,
    revoked: bool,
}

impl<'a> Lock<'a> {
    fn new(name: &'a str, entries: &'a [Entry]) -> Self {
        let claims = |held| entries.iter().filter(move |entry| entry.held == held).map(Claim::new);
        Self { name, holders: claims(true).collect(), waiters: claims(false).collect() }
    }
}

impl<'a> Claim<'a> {
    fn new(entry: &'a Entry) -> Self {
        let holder = entry.holder.as_ref();
        let (mode, permits) = match entry.mode {
            Mode::Exclusive => ("exclusive", None),
            Mode::Shared => ("shared", None),
            Mode::Permit(permits) => ("permit", Some(permits.get())),
        };
        Self {
            id: &entry.id,
            host: holder.map(|holder| &*holder.host),
            pid: holder.map(|holder| holder.pid),
            label: holder.map(|holder| &*holder.label),
            mode,
            permits,
            token: entry.token.map(FencingToken::get),
            age_seconds: text::age(entry).map(|age| age.as_millis() as f64 / 1000.0),
            revoked: entry.revoked,
        }
    }
}
