//! One named check.

use std::fmt;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::{Context, Kind, Promise};

type Body = for<'a> fn(&'a Context) -> LocalBoxFuture<'a, Result<()>>;

/// Made with [`case!`].
#[derive(Clone)]
pub(crate) struct Case {
    pub name: String,
    pub promise: Promise,
    pub body: Body,
    pub load: Load,
    pub kind: Kind,
}

/// What a case asks of the machine. Cases run in this order, so the later do not starve the earlier.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Load {
    /// It mostly sleeps, beside many others.
    Light,
    /// It sends one request after another, under long leases. Eight run at once.
    Brisk,
    /// It keeps a core busy, or starts servers. Three run at once.
    Heavy,
    /// Nothing runs beside it, and it has no time limit but its own.
    Alone,
}

impl Case {
    pub(crate) fn new(name: &str, promise: Promise, body: Body) -> Self {
        Self { name: name.into(), promise, body, load: Load::Light, kind: Kind::Mutex }
    }

    pub(crate) fn load(self, load: Load) -> Self {
        Self { load, ..self }
    }

    /// Sets the kind of [`Client::lock`](super::Client::lock). A backend without that kind skips the case.
    pub(crate) fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

/// `case!(Exclusion, function)`: the case named after an `async fn(&Context) -> Result<()>`.
macro_rules! case {
    ($promise:ident, $body:ident) => {
        $crate::harness::Case::new(stringify!($body), $crate::harness::Promise::$promise, |cx| {
            Box::pin($body(cx))
        })
    };
}
pub(crate) use case;

/// The error that ends a case which cannot apply. The case shows as ignored, with the reason.
pub(crate) fn skip(reason: impl Into<String>) -> anyhow::Error {
    anyhow::Error::msg(Skip(reason.into()))
}

#[derive(Debug)]
pub(super) struct Skip(String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
