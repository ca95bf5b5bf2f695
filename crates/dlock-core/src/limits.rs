//! The limits on users' text.

use std::ops::RangeInclusive;

use crate::{Error, Result};

pub(crate) fn check_name(name: &str) -> Result<()> {
    check("a lock's name", name, 1..=255)
}

pub(crate) fn check_prefix(prefix: &str) -> Result<()> {
    check("a prefix", prefix, 0..=255)
}

pub(crate) fn check_label(label: &str) -> Result<()> {
    check("a label or an election's value", label, 0..=1024)
}

fn check(what: &str, text: &str, bytes: RangeInclusive<usize>) -> Result<()> {
    if bytes.contains(&text.len()) {
        return Ok(());
    }
    let (least, most) = bytes.into_inner();
    Err(Error::invalid(format!("{what} has {least} to {most} bytes, not {}", text.len())))
}
