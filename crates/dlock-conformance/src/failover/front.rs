//! Where clients find the servers, before and after a failover.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::{io::copy_bidirectional, sync::watch, task::JoinSet};

use crate::harness::Task;
use crate::server::Servers;

/// The members' addresses. Where the URL names only the primary, the first is an address that moves
/// with it, as a DNS name would: connections that are open stay with the old primary.
pub(crate) struct Front<'a> {
    pub servers: &'a Servers,
    addresses: Vec<SocketAddr>,
    primary: watch::Sender<SocketAddr>,
    relay: Option<Task<()>>,
}

impl<'a> Front<'a> {
    pub(crate) async fn new(servers: &'a Servers) -> Result<Self> {
        let mut addresses = servers.addresses();
        let (primary, mut task) = (watch::Sender::new(addresses[0]), None);
        if servers.setup().name() == "redis-replica" {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            addresses[0] = listener.local_addr()?;
            task = Some(Task::spawn(relay(listener, primary.subscribe())));
        }
        Ok(Self { servers, addresses, primary, relay: task })
    }

    pub(crate) fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// [`Servers::fail_over`], and then moves the address.
    pub(crate) async fn fail_over(&self) -> Result<usize> {
        let leader = self.servers.fail_over().await?;
        self.primary.send_replace(self.servers.addresses()[leader]);
        Ok(leader)
    }

    /// Makes the set-up's own URL good again, for the checks that follow a case.
    pub(crate) async fn move_back(&self) -> Result<()> {
        if self.relay.is_some() && self.servers.leader().await? != 0 {
            self.fail_over().await?;
        }
        Ok(())
    }
}

async fn relay(listener: TcpListener, primary: watch::Receiver<SocketAddr>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let address = *primary.borrow();
        connections.spawn(async move {
            let mut server = TcpStream::connect(address).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}
