//! Why `dlock` gives up, and with which exit code. The codes are those of sysexits.h.

use dlock_any::ErrorKind;

use crate::text;

pub(crate) const USAGE: u8 = 64;
pub(crate) const UNAVAILABLE: u8 = 69;
pub(crate) const SYSTEM: u8 = 71;
pub(crate) const LOST: u8 = 75;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    pub(crate) fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn usage(message: &str) -> Self {
        Self::new(USAGE, message)
    }

    /// Prints the message, and gives the exit code.
    pub(crate) fn report(self) -> u8 {
        text::say(&self.message);
        self.code
    }
}

impl From<dlock_any::Error> for Failure {
    fn from(error: dlock_any::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => USAGE,
            ErrorKind::Lost => LOST,
            _ => UNAVAILABLE,
        };
        Self::new(code, error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(SYSTEM, error.to_string())
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        std::io::Error::from(error).into()
    }
}

/// The exit code that stands for a signal.
pub(crate) fn signalled(signal: i32) -> u8 {
    (128 + signal) as u8
}
