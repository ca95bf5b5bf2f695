//! A member's addresses and directory.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Result, bail};

use super::workdir::WorkDir;

#[derive(Debug)]
pub(super) struct Node {
    /// The same path inside a container as outside.
    pub(super) dir: String,
    /// The address to bind.
    pub(super) listen: IpAddr,
    /// Where the other members reach it.
    pub(super) ip: IpAddr,
    /// For clients. It is also reachable on this machine's 127.0.0.1.
    pub(super) port: u16,
    pub(super) peer_port: u16,
    /// For ZooKeeper's elections, or for plain-text probes of a secured server.
    pub(super) spare_port: u16,
}

impl Node {
    pub(super) fn new(dir: &WorkDir, member: usize, ports: &mut Ports) -> Result<Node> {
        let dir = format!("{}/{member}", dir.path());
        std::fs::create_dir(&dir)?;
        Ok(Node {
            dir,
            listen: Ipv4Addr::LOCALHOST.into(),
            ip: Ipv4Addr::LOCALHOST.into(),
            port: ports.reserve()?,
            peer_port: ports.reserve()?,
            spare_port: ports.reserve()?,
        })
    }

    pub(super) fn write(&self, file: &str, lines: &[String]) -> Result<()> {
        Ok(std::fs::write(format!("{}/{file}", self.dir), lines.join("\n") + "\n")?)
    }
}

/// TCP ports that stay ours while a server is down.
///
/// Holding the UDP port of the same number keeps other suites away, and ends with this process.
/// The range lies below the ephemeral one, which keeps outgoing connections away.
#[derive(Debug, Default)]
pub(super) struct Ports(Vec<UdpSocket>);

impl Ports {
    fn reserve(&mut self) -> Result<u16> {
        // Not the thread's generator: a test may have seeded that.
        let mut random = fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1);
        for _ in 0..1000 {
            let address = (Ipv4Addr::LOCALHOST, random.u16(20_000..32_000));
            if let Ok(reservation) = UdpSocket::bind(address)
                && TcpListener::bind(address).is_ok()
            {
                self.0.push(reservation);
                return Ok(address.1);
            }
        }
        bail!("no free port between 20000 and 32000")
    }
}
