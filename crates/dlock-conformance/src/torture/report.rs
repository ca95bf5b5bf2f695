//! What a run tells people: its counts, and the events around a failure.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow};

use super::check::check;
use super::history::{Finding, History, Mode};
use super::timeline;

/// How many events are listed before a finding. Half as many follow it.
const CONTEXT: usize = 6;

pub(crate) fn counts(history: &History) -> String {
    let History { holds, writes, faults, .. } = history;
    let held = |mode| holds.iter().filter(|hold| hold.mode == mode).count();
    let acknowledged = writes.iter().filter(|write| write.acknowledged).count();
    let mut kinds = BTreeMap::<_, usize>::new();
    for fault in faults {
        *kinds.entry(fault.kind).or_default() += 1;
    }
    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    format!(
        "{} grants ({} exclusive, {} shared, {} permits; {} lost), \
         {acknowledged} writes acknowledged and {} refused, {} faults ({})",
        holds.len(),
        held(Mode::Exclusive),
        held(Mode::Shared),
        held(Mode::Permit),
        holds.iter().filter(|hold| hold.lost).count(),
        writes.len() - acknowledged,
        faults.len(),
        kinds.join(", "),
    )
}

/// Fails if the checker finds anything.
pub(crate) fn judge(history: &History) -> Result<()> {
    let findings = check(history);
    if findings.is_empty() { Ok(()) } else { Err(failure(history, &findings)) }
}

/// Tells of the first finding, and writes a timeline.
pub(super) fn failure(history: &History, findings: &[Finding]) -> Error {
    let first = &findings[0];
    let timeline = match timeline::write(history, findings) {
        Ok(path) => path.display().to_string(),
        Err(error) => format!("not written: {error}"),
    };
    let error = anyhow!(
        "{}\nThat is the first of {} findings. Around it:\n{}\nTimeline: {timeline}",
        first.detail,
        findings.len(),
        around(history, first).join("\n"),
    );
    error.context(first.breach.promise())
}

fn around(history: &History, finding: &Finding) -> Vec<String> {
    let holds = history.holds.iter();
    let holds = holds.filter(|hold| finding.name.as_ref().is_none_or(|name| *name == hold.name));
    let holds = holds.map(|hold| (hold.from, history.describe(hold)));
    let faults = history.faults.iter().map(|fault| (fault.from, history.describe_fault(fault)));
    // Each kind is cut down alone, or holds would crowd the faults out.
    let mut events = Vec::new();
    for mut kind in [holds.collect::<Vec<_>>(), faults.collect()] {
        kind.sort();
        let split = kind.partition_point(|(at, _)| *at <= finding.at);
        events
            .extend(kind.into_iter().take(split + CONTEXT / 2).skip(split.saturating_sub(CONTEXT)));
    }
    events.push((finding.at, format!("^ {:?}", finding.breach)));
    events.sort_by_key(|(at, _)| *at);
    events.iter().map(|(at, text)| format!("{:10.4} s  {text}", history.seconds(*at))).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::torture::history::{Fault, Hold};

    #[test]
    fn a_failure_names_the_promise_and_the_fault_and_leaves_a_timeline() {
        let at = Duration::from_secs;
        let hold = |client, token, from, until| {
            let (name, mode) = ("<a>".into(), Mode::Exclusive);
            Hold { client, name, mode, token, from, until, seen: from, lost: false }
        };
        let history = History {
            holds: vec![hold(0, 1, at(1), at(4)), hold(1, 2, at(3), at(5))],
            faults: vec![Fault { kind: "pause client", target: 0, from: at(2), until: at(6) }],
            ..History::default()
        };
        let message = format!("{:#}", judge(&history).unwrap_err());
        assert!(message.starts_with("broken promise: Exclusion"), "{message}");
        assert!(message.contains("client 1 holds <a>"), "{message}");
        assert!(message.contains("pause client 0"), "{message}");

        let path = message.rsplit_once("Timeline: ").unwrap().1;
        let svg = std::fs::read_to_string(path).unwrap();
        std::fs::remove_file(path).unwrap();
        assert!(svg.contains("client 0 holds &lt;a") && svg.contains("pause client 0"), "{svg}");
    }
}
