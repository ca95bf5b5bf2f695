//! A dlock URL, taken apart for peers and proxies.

use std::net::SocketAddr;

use anyhow::Result;
use dlock_core::backend::Url;

pub struct Address<'a> {
    pub url: Url,
    /// The user and password as they were written, with the `@`.
    login: &'a str,
    /// Whatever follows the hosts.
    tail: &'a str,
}

impl<'a> Address<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let rest = text.split_once("://").map_or("", |(_, rest)| rest);
        let login = rest.rfind('@').map_or("", |at| &rest[..=at]);
        let tail = rest.find(['/', '?']).map_or("", |end| &rest[end..]);
        Ok(Self { url: Url::parse(text)?, login, tail })
    }

    pub fn hosts(&self) -> Result<Vec<String>> {
        let port = match self.url.scheme() {
            "mysql" => 3306,
            "etcd" => 2379,
            "zk" => 2181,
            _ => 6379,
        };
        Ok(self.url.hosts(port)?.iter().map(ToString::to_string).collect())
    }

    /// A URL for each host, without dlock's parameters.
    pub fn urls(&self, scheme: &str) -> Result<Vec<String>> {
        let url = |host| format!("{scheme}://{}{host}/{}", self.login, self.url.path());
        Ok(self.hosts()?.into_iter().map(url).collect())
    }

    /// The same URL with other hosts.
    pub fn via(&self, hosts: &[SocketAddr]) -> String {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        format!("{}://{}{}{}", self.url.scheme(), self.login, hosts.join(","), self.tail)
    }
}
