//! The TLS parameters that every backend takes.

use std::fmt;

use super::Url;
use crate::{Error, Result};

/// What a TLS connection trusts and presents. It always verifies the certificate and host name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tls {
    /// The authorities to trust, as PEM. With `None`, those of the system.
    pub ca: Option<String>,
    /// The client's certificate.
    pub identity: Option<Identity>,
}

/// A client certificate and its key.
#[derive(Clone)]
#[non_exhaustive]
pub struct Identity {
    /// The certificate chain, as PEM.
    pub cert: String,
    /// The private key, as PEM.
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

impl Tls {
    /// Takes `tls`, `tls_ca`, `tls_cert` and `tls_key`, and reads the files. Naming a file asks for
    /// TLS, as does a scheme for which `by_scheme` is true.
    pub fn from_url(url: &mut Url, by_scheme: bool) -> Result<Option<Self>> {
        let asked = url.take_bool("tls")?;
        let ca = read(url, "tls_ca")?;
        let identity = match (read(url, "tls_cert")?, read(url, "tls_key")?) {
            (Some(cert), Some(key)) => Some(Identity { cert, key }),
            (None, None) => None,
            _ => return Err(Error::invalid("tls_cert and tls_key go together")),
        };
        let implied = by_scheme || ca.is_some() || identity.is_some();
        if implied && asked == Some(false) {
            return Err(Error::invalid("tls=false contradicts the rest of the URL"));
        }
        Ok(asked.unwrap_or(implied).then(|| {
            // rustls panics if a build has two providers and the program chose neither. This fails,
            // harmlessly, if it did choose.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            Self { ca, identity }
        }))
    }
}

fn read(url: &mut Url, key: &str) -> Result<Option<String>> {
    let Some(path) = url.take(key) else { return Ok(None) };
    // The path stays out of the message: it may be a key that was pasted in by mistake.
    let unreadable = |error| Error::invalid(format!("cannot read {key}")).with_source(error);
    let pem = std::fs::read_to_string(path).map_err(unreadable)?;
    if !pem.contains("-----BEGIN ") {
        return Err(Error::invalid(format!("{key} is not a PEM file")));
    }
    Ok(Some(pem))
}
