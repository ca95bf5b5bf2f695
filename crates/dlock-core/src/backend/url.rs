//! URLs with several hosts.

use std::collections::BTreeMap;
use std::{fmt, time::Duration};

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind, Result};

/// `scheme://user:password@host:port,host:port/path?key=value`, percent-decoded.
///
/// Neither its errors nor its `Debug` output show anything that could be part of a password.
#[derive(Clone)]
pub struct Url {
    scheme: String,
    username: Option<String>,
    password: Option<String>,
    hosts: Vec<(String, Option<u16>)>,
    path: String,
    parameters: BTreeMap<String, String>,
}

/// A server's address. It is displayed as `name:port`, with an IPv6 address in brackets.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Host {
    /// A host name in lower case, or an IP address without brackets.
    pub name: String,
    /// The TCP port.
    pub port: u16,
}

impl Host {
    /// Reads `name` or `name:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let (name, port) = host(text)?;
        Ok(Self { name, port: port.unwrap_or(default_port) })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

impl Url {
    /// Reads a URL. The case of its scheme, hosts and parameter names does not matter.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = (text.trim().split_once("://"))
            .ok_or_else(|| Error::invalid("a URL starts with a scheme, such as redis://"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Either would make a piece of a password pass for a host or a path, which errors do show.
        if tail.contains(['@', '#']) {
            return Err(Error::invalid(
                "in a URL's password or parameters, write / as %2F, ? as %3F, # as %23 and @ as %40",
            ));
        }
        // The url crate takes one host, so it reads the rest around a stand-in.
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = url::Url::parse(&format!("{scheme}://{user}@host{tail}"))
            .map_err(|error| Error::invalid("the URL is malformed").with_source(error))?;

        let mut parameters = BTreeMap::new();
        for (key, value) in url.query_pairs() {
            if parameters.insert(key.to_ascii_lowercase(), value.into_owned()).is_some() {
                return Err(Error::invalid(format!("the URL has the parameter {key:?} twice")));
            }
        }
        Ok(Self {
            scheme: url.scheme().into(),
            username: Some(decode(url.username())?).filter(|name| !name.is_empty()),
            password: url.password().map(decode).transpose()?,
            hosts: hosts.split_terminator(',').map(host).collect::<Result<_>>()?,
            path: decode(url.path().trim_matches('/'))?,
            parameters,
        })
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Refuses any scheme but these.
    pub fn expect_scheme(&self, schemes: &[&str]) -> Result<()> {
        if schemes.contains(&self.scheme()) {
            return Ok(());
        }
        let (found, known) = (self.scheme(), schemes.join("://, "));
        Err(Error::invalid(format!("the scheme {found}:// is not one of {known}://")))
    }

    /// The user's name.
    pub fn username(&self) -> Option<&str> {
        self.username.as_deref()
    }

    /// The password. Keep it out of errors, logs and `Debug` output.
    pub fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    /// The hosts, in order. It is an error if there are none.
    pub fn hosts(&self, default_port: u16) -> Result<Vec<Host>> {
        if self.hosts.is_empty() {
            return Err(Error::invalid("the URL names no host"));
        }
        let host = |(name, port): (_, Option<_>)| Host { name, port: port.unwrap_or(default_port) };
        Ok(self.hosts.iter().cloned().map(host).collect())
    }

    /// The path, without slashes at either end.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Takes a parameter out.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.parameters.remove(key)
    }

    /// Takes out a duration, such as `500ms`, `90s` or `1m30s`.
    pub fn take_duration(&mut self, key: &str) -> Result<Option<Duration>> {
        let bad = |error| Error::invalid(format!("{key} is not a duration")).with_source(error);
        self.take(key).map(|value| humantime::parse_duration(&value).map_err(bad)).transpose()
    }

    /// Takes out a switch: `true`, `yes`, `on`, `1` or no value, or `false`, `no`, `off` or `0`.
    pub fn take_bool(&mut self, key: &str) -> Result<Option<bool>> {
        match self.take(key).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on" | "1" | "") => Ok(Some(true)),
            Some("false" | "no" | "off" | "0") => Ok(Some(false)),
            Some(_) => Err(Error::invalid(format!("{key} is either true or false"))),
        }
    }

    /// Refuses a URL that asks for TLS. A backend calls this when it is built without TLS.
    pub fn refuse_tls(&mut self, by_scheme: bool) -> Result<()> {
        let files = self.parameters.keys().any(|key| key.starts_with("tls_"));
        if self.take_bool("tls")? == Some(true) || files || by_scheme {
            let message = "the URL asks for TLS: build with the cargo feature \"tls\"";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.parameters.keys().next() {
            Some(key) => Err(Error::invalid(format!("the URL has an unknown parameter {key:?}"))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, hosts, .. } = self;
        f.debug_struct("Url").field("scheme", scheme).field("hosts", hosts).finish_non_exhaustive()
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::invalid("the URL does not decode to UTF-8"))
}

fn host(text: &str) -> Result<(String, Option<u16>)> {
    let url = url::Url::parse(&format!("tcp://{}", text.trim()))
        .map_err(|error| Error::invalid("the URL has a bad host").with_source(error))?;
    let name = url.host_str().ok_or_else(|| Error::invalid("the URL has an empty host"))?;
    Ok((name.trim_matches(['[', ']']).to_ascii_lowercase(), url.port()))
}
