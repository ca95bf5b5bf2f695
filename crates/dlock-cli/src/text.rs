//! Output. Names, labels and errors come from other hosts, so none reaches a terminal raw.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use dlock_any::Entry;

use crate::failure::Result;

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(output: &str) -> Result<()> {
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes to standard error. Unlike `eprintln!`, it does not panic when the terminal is gone.
pub(crate) fn complain(message: &str) {
    let message = replace_controls(message, |control| control.escape_default().to_string());
    let _ = io::stderr().write_all((message + "\n").as_bytes());
}

pub(crate) fn say(message: &str) {
    complain(&format!("dlock: {message}"));
}

/// Says something only if a person is there to read it: cron mails whatever is printed.
pub(crate) fn hint(message: &str) {
    if io::stderr().is_terminal() {
        say(message);
    }
}

/// One line of visible characters, from which the text can be read back.
pub(crate) fn escape(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

/// One line of JSON. serde_json leaves DEL and the C1 controls raw, and terminals obey them.
pub(crate) fn json(value: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string(value).map_err(io::Error::from)?;
    Ok(replace_controls(&json, |control| format!("\\u{:04x}", u32::from(control))) + "\n")
}

fn replace_controls(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe += &spell(character);
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Lines of aligned columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The time since a claim was made. It is zero if its maker's clock is ahead of ours.
pub(crate) fn age(entry: &Entry) -> Option<Duration> {
    entry.since.map(|since| since.elapsed().unwrap_or_default())
}

pub(crate) fn whole_seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string().replace(' ', "")
}

/// Who made a claim, for use in a sentence.
pub(crate) fn who(entry: &Entry) -> String {
    let Some(holder) = &entry.holder else { return "a client that is not dlock".into() };
    let label =
        if holder.label.is_empty() { String::new() } else { format!(" {:?}", holder.label) };
    format!("process {} on {}{label}", holder.pid, escape(&holder.host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_hides_nothing_and_keeps_ordinary_text() {
        assert_eq!(escape("it's \"naïve\" 名前 किताब"), "it's \"naïve\" 名前 किताब");
        assert_eq!(escape("\x1b[2J\n\u{9b}\u{202e}"), r"\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(escape(r"\n\'"), r"\\n\\'");
    }

    #[test]
    fn json_has_no_raw_control() {
        assert_eq!(json(&"\x1b\x7f\u{9b}\n").unwrap(), "\"\\u001b\\u007f\\u009b\\n\"\n");
    }
}
