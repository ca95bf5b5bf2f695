//! A way to the servers that counts requests, and may be slow.

use std::time::Duration;

use anyhow::{Context, Result};
use dlock_conformance::proxy::Proxy;

use crate::address::Address;

pub struct Link {
    pub url: String,
    proxy: Proxy,
}

impl Link {
    /// `delay` is added to each round trip.
    pub async fn open(url: &str, delay: Duration) -> Result<Self> {
        let (address, mut servers) = (Address::new(url)?, Vec::new());
        for host in address.hosts()? {
            servers.push(tokio::net::lookup_host(host).await?.next().context("no address")?);
        }
        let proxy = Proxy::start(&servers)?;
        proxy.delay(delay / 2);
        Ok(Self { url: address.via(proxy.addresses()), proxy })
    }

    /// The messages from clients so far. Those that are written together count as one.
    pub fn requests(&self) -> u64 {
        self.proxy.counts().requests
    }
}
