//! From the arguments to a client, and back.

use std::time::Duration;

use dlock_any::{Locks, backend::Url};
use url::form_urlencoded;

use crate::args::Server;
use crate::failure::{Failure, Result};

impl Server {
    /// The URL, with the flags in place of its own parameters.
    pub(crate) fn url(&self, label: Option<&str>) -> Result<String> {
        let url = self.url.as_deref().map(str::trim).filter(|url| !url.is_empty());
        let url = url.ok_or_else(|| Failure::usage("name a server with --url or DLOCK_URL"))?;
        if Url::parse(url)?.scheme() == "memory" {
            let message = "memory:// is local to one process, so its locks would protect nothing";
            return Err(Failure::usage(message));
        }
        let ttl = self.ttl.map(|ttl| humantime::format_duration(ttl).to_string());
        Ok(with_parameter(&with_parameter(url, "ttl", ttl.as_deref()), "label", label))
    }
}

pub(crate) async fn connect(url: &str) -> Result<Locks> {
    Ok(dlock_any::connect(url).await?)
}

/// Closes a client without waiting for a server that is out of reach. A claim that stays behind
/// ends with its lease.
pub(crate) async fn leave(locks: &Locks) {
    let _ = tokio::time::timeout(Duration::from_millis(500), locks.close()).await;
}

fn with_parameter(url: &str, key: &str, value: Option<&str>) -> String {
    let Some(value) = value else { return url.into() };
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let others = form_urlencoded::parse(query.as_bytes());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(others.filter(|(other, _)| !other.eq_ignore_ascii_case(key)))
        .append_pair(key, value)
        .finish();
    format!("{base}?{query}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_replace_parameters_and_stay_text() {
        let url = Some("zk://a,b?TTL=5s&prefix=%2Fx%26y".into());
        let server = Server { url, ttl: Some(Duration::from_millis(1500)) };
        let label = "a&ttl=1s #@?+";
        let mut url = Url::parse(&server.url(Some(label)).unwrap()).unwrap();
        assert_eq!(url.take_duration("ttl").unwrap(), server.ttl);
        assert_eq!(url.take("prefix").unwrap(), "/x&y");
        assert_eq!(url.take("label").unwrap(), label);
    }
}
