//! Certificates for the secured set-ups.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

/// The paths of a secured set-up's PEM files.
///
/// The server's certificate is for `127.0.0.1` alone, so dialling `localhost` must fail verification.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Certificates {
    /// The CA that signed the server's and the client's certificate.
    pub ca: String,
    /// A CA that signed neither.
    pub wrong_ca: String,
    /// The client's certificate. It names no user, so it does not replace the password.
    pub cert: String,
    /// The client's private key.
    pub key: String,
    /// The server's key and certificate in one file, which all four servers accept.
    pub(super) server: String,
}

impl Certificates {
    pub(super) fn generate(dir: &str) -> Result<Certificates> {
        let write = |name: &str, pem: String| -> Result<String> {
            let path = format!("{dir}/{name}.pem");
            std::fs::write(&path, pem)?;
            Ok(path)
        };
        let ca = authority("dlock test CA")?;
        let (server_key, server_cert) = leaf("dlock test server", &ca)?;
        let (key, cert) = leaf("dlock test client", &ca)?;
        Ok(Certificates {
            ca: write("ca", ca.pem())?,
            wrong_ca: write("wrong-ca", authority("another CA")?.pem())?,
            cert: write("client", cert)?,
            key: write("client-key", key)?,
            server: write("server", server_key + &server_cert)?,
        })
    }

    /// The URL parameters that name the client's files.
    pub(super) fn query(&self) -> String {
        let files = [("tls_ca", &self.ca), ("tls_cert", &self.cert), ("tls_key", &self.key)];
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(files).finish();
        // A slash is legal in a query, and callers swap a path by searching for it.
        query.replace("%2F", "/")
    }
}

fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

fn leaf(name: &str, ca: &CertifiedIssuer<'_, KeyPair>) -> Result<(String, String)> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    // etcd dials itself with the server's certificate.
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    Ok((key.serialize_pem(), params.signed_by(&key, ca)?.pem()))
}
