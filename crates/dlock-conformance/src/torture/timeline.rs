//! A picture of the holders and faults around a finding.

use std::collections::BTreeMap;
use std::{io, path::PathBuf, time::Duration};

use super::history::{Finding, History, Mode, Time};

/// How much of the run is drawn, before and after the first finding.
const BEFORE: Duration = Duration::from_secs(20);
const AFTER: Duration = Duration::from_secs(5);
const PIXELS_A_SECOND: f64 = 80.0;
const LABEL_WIDTH: f64 = 240.0;
const ROW_HEIGHT: usize = 18;

struct Bar {
    from: Time,
    until: Time,
    colour: &'static str,
    tip: String,
}

/// Writes an SVG file beside the test's program, where it outlives the run's temporary files.
pub(super) fn write(history: &History, findings: &[Finding]) -> io::Result<PathBuf> {
    let name = format!("dlock-timeline-{}.svg", uuid::Uuid::new_v4().simple());
    let path = std::env::current_exe()?.with_file_name(name);
    std::fs::write(&path, draw(history, findings))?;
    Ok(path)
}

/// The bars of each row, by its label.
fn rows(history: &History, findings: &[Finding]) -> BTreeMap<String, Vec<Bar>> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    let mut add = |row, from, until, colour, tip| {
        rows.entry(row).or_default().push(Bar { from, until, colour, tip });
    };
    for hold in &history.holds {
        let colour = match hold.mode {
            Mode::Exclusive => "royalblue",
            Mode::Shared => "seagreen",
            Mode::Permit => "purple",
        };
        let row = format!("lock {}, client {}", hold.name, hold.client);
        add(row, hold.from, hold.until, colour, history.describe(hold));
    }
    for fault in &history.faults {
        let row = format!("fault: {} {}", fault.kind, fault.target);
        add(row, fault.from, fault.until, "darkorange", history.describe_fault(fault));
    }
    for Finding { breach, at, detail, .. } in findings {
        add("findings".into(), *at, *at, "red", format!("{breach:?}: {detail}"));
    }
    rows
}

fn draw(history: &History, findings: &[Finding]) -> String {
    let centre = findings.first().map_or(history.start, |finding| finding.at);
    let (left, right) = (centre.saturating_sub(BEFORE).max(history.start), centre + AFTER);
    let x =
        |time: Time| LABEL_WIDTH + (time.clamp(left, right) - left).as_secs_f64() * PIXELS_A_SECOND;
    let rows = rows(history, findings);
    let (width, height) = (x(right) + 40.0, (rows.len() + 2) * ROW_HEIGHT);

    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}""#),
        r#" font-family="sans-serif" font-size="12">"#.into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    let line = |x, colour| format!(r#"<path d="M{x:.1} 0V{height}" stroke="{colour}"/>"#);
    for second in history.seconds(left).ceil() as u64..=history.seconds(right) as u64 {
        let x = x(history.start + Duration::from_secs(second));
        svg.push(line(x, "gainsboro"));
        svg.push(format!(r#"<text x="{x:.1}" dx="2" y="12">{second} s</text>"#));
    }
    svg.push(line(x(centre), "red"));
    for (row, (label, bars)) in rows.iter().enumerate() {
        let y = (row + 1) * ROW_HEIGHT;
        svg.push(format!(r#"<text x="4" y="{y}" dy="12">{}</text>"#, escape(label)));
        for bar in bars.iter().filter(|bar| bar.until >= left && bar.from <= right) {
            let (x, width) = (x(bar.from), (x(bar.until) - x(bar.from)).max(1.5));
            svg.push(format!(
                r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="14" fill="{}" opacity="0.7">"#,
                bar.colour
            ));
            svg.push(format!("<title>{}</title></rect>", escape(&bar.tip)));
        }
    }
    svg.push("</svg>".into());
    svg.join("\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
