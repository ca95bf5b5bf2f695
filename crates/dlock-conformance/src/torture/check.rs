//! The checker: what a history shows to be wrong.

use std::collections::HashMap;

use super::history::{Breach, Finding, History, Hold, Mode, PERMITS};

/// Every finding, the earliest first.
pub(crate) fn check(history: &History) -> Vec<Finding> {
    let mut findings = history.findings.clone();
    let mut holds: Vec<&Hold> = history.holds.iter().collect();
    holds.sort_by_key(|hold| (&hold.name, hold.from));
    for holds in holds.chunk_by(|a, b| a.name == b.name) {
        findings.extend(overlaps(history, holds));
        findings.extend(falling_tokens(history, holds));
    }
    findings.extend(lost_writes(history));
    findings.sort_by_key(|finding| finding.at);
    findings
}

fn conflict(a: Mode, b: Mode) -> bool {
    a != b || a == Mode::Exclusive
}

fn finding(breach: Breach, hold: &Hold, detail: String) -> Finding {
    Finding { breach, name: Some(hold.name.clone()), at: hold.from, detail }
}

fn overlaps(history: &History, holds: &[&Hold]) -> Vec<Finding> {
    let (mut findings, mut valid) = (Vec::new(), Vec::<&Hold>::new());
    for &hold in holds {
        valid.retain(|other| other.until > hold.from);
        let full = hold.mode == Mode::Permit && valid.len() >= PERMITS as usize;
        if full || valid.iter().any(|other| conflict(other.mode, hold.mode)) {
            let others: Vec<_> = valid.iter().map(|other| history.describe(other)).collect();
            let detail = format!("{}, while {}", history.describe(hold), others.join(" and "));
            findings.push(finding(Breach::Overlap, hold, detail));
        }
        valid.push(hold);
    }
    findings
}

fn falling_tokens(history: &History, holds: &[&Hold]) -> Vec<Finding> {
    let (mut findings, mut highest) = (Vec::new(), HashMap::<Mode, &Hold>::new());
    for &hold in holds {
        let rivals = highest.values().filter(|earlier| conflict(earlier.mode, hold.mode));
        if let Some(earlier) = rivals.max_by_key(|earlier| earlier.token)
            && earlier.token >= hold.token
        {
            let detail = format!("{}, after {}", history.describe(hold), history.describe(earlier));
            findings.push(finding(Breach::Token, hold, detail));
        }
        if highest.get(&hold.mode).is_none_or(|earlier| earlier.token < hold.token) {
            highest.insert(hold.mode, hold);
        }
    }
    findings
}

/// A write replaces the whole log with what its writer read plus one entry, so it must lengthen it.
fn lost_writes(history: &History) -> Vec<Finding> {
    let (mut findings, mut lengths) = (Vec::new(), HashMap::new());
    for write in history.writes.iter().filter(|write| write.acknowledged) {
        let before = lengths.insert(&write.name, write.length).unwrap_or(0);
        if write.length <= before {
            findings.push(Finding {
                breach: Breach::LostWrite,
                name: Some(write.name.clone()),
                at: write.at,
                detail: format!(
                    "client {} (token {}) wrote over entries {} to {before} of {}",
                    write.client, write.token, write.length, write.name
                ),
            });
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Breach::{Blocked, LostWrite, Overlap, Token};
    use super::Mode::{Exclusive, Permit, Shared};
    use super::*;
    use crate::torture::history::Write;

    /// The breaches among holds given as name, mode, token, start and end.
    fn among(holds: &[(&str, Mode, u64, u64, u64)]) -> Vec<Breach> {
        let holds = holds.iter().enumerate().map(|(client, &(name, mode, token, from, until))| {
            let (from, until) = (Duration::from_secs(from), Duration::from_secs(until));
            Hold { client, name: name.into(), mode, token, from, until, seen: from, lost: false }
        });
        breaches(History { holds: holds.collect(), ..History::default() })
    }

    /// The breaches among writes given as name, length and whether it was acknowledged.
    fn written(writes: &[(&str, u64, bool)]) -> Vec<Breach> {
        let writes = writes.iter().map(|&(name, length, acknowledged)| Write {
            client: 0,
            name: name.into(),
            token: 1,
            length,
            at: Duration::ZERO,
            acknowledged,
        });
        breaches(History { writes: writes.collect(), ..History::default() })
    }

    fn breaches(history: History) -> Vec<Breach> {
        check(&history).iter().map(|finding| finding.breach).collect()
    }

    #[test]
    fn holds_in_turn_pass_in_any_order_of_report() {
        assert_eq!(among(&[("a", Exclusive, 2, 5, 9), ("a", Exclusive, 1, 0, 5)]), []);
    }

    #[test]
    fn names_do_not_affect_each_other() {
        assert_eq!(among(&[("a", Exclusive, 2, 0, 9), ("b", Exclusive, 1, 1, 5)]), []);
    }

    #[test]
    fn only_holds_of_one_sharing_mode_may_overlap() {
        for first in [Exclusive, Shared, Permit] {
            for second in [Exclusive, Shared, Permit] {
                let allowed = matches!((first, second), (Shared, Shared) | (Permit, Permit));
                let expected = if allowed { vec![] } else { vec![Overlap] };
                assert_eq!(among(&[("a", first, 1, 0, 5), ("a", second, 2, 4, 9)]), expected);
            }
        }
    }

    #[test]
    fn a_long_hold_is_seen_past_a_short_one() {
        let holds = [("a", Shared, 1, 0, 9), ("a", Shared, 2, 1, 2), ("a", Exclusive, 3, 5, 6)];
        assert_eq!(among(&holds), [Overlap]);
    }

    #[test]
    fn one_permit_too_many_is_an_overlap() {
        let third =
            |from| [("a", Permit, 1, 0, 9), ("a", Permit, 2, 1, 4), ("a", Permit, 3, from, 8)];
        assert_eq!(among(&third(3)), [Overlap]);
        assert_eq!(among(&third(4)), []);
    }

    #[test]
    fn a_token_that_repeats_or_falls_is_found() {
        assert_eq!(among(&[("a", Exclusive, 7, 0, 1), ("a", Exclusive, 7, 2, 3)]), [Token]);
        assert_eq!(among(&[("a", Exclusive, 7, 0, 1), ("a", Shared, 6, 2, 3)]), [Token]);
    }

    #[test]
    fn readers_need_no_order_but_a_writer_must_pass_them_all() {
        let writer =
            |token| [("a", Shared, 5, 0, 1), ("a", Shared, 3, 2, 3), ("a", Exclusive, token, 4, 5)];
        assert_eq!(among(&writer(6)), []);
        assert_eq!(among(&writer(4)), [Token]);
    }

    #[test]
    fn a_stale_write_is_a_loss_only_if_it_is_acknowledged() {
        let stale = |acknowledged| [("a", 1, true), ("b", 1, true), ("a", 1, acknowledged)];
        assert_eq!(written(&stale(true)), [LostWrite]);
        assert_eq!(written(&stale(false)), []);
    }

    #[test]
    fn what_was_found_on_the_spot_is_kept() {
        let mut history = History::new();
        history.find(Blocked, Some("a"), "still busy".into());
        assert_eq!(breaches(history), [Blocked]);
    }
}
