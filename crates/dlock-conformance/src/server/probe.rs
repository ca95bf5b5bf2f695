//! Asking a server how it is, without its driver.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

/// Long enough for three JVMs on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// Sends `request` to a local port, and reads until the reply contains `until`.
pub(super) async fn ask(port: u16, request: &str, until: &str) -> Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut bytes = Vec::new();
        loop {
            let reply = String::from_utf8_lossy(&bytes).into_owned();
            if reply.contains(until) {
                return Ok(reply);
            }
            bytes.reserve(1 << 16);
            ensure!(
                stream.read_buf(&mut bytes).await? > 0,
                "no {until:?} in the reply {reply:.200}"
            );
        }
    };
    timeout(Duration::from_secs(3), exchange)
        .await
        .with_context(|| format!("no {until:?} from port {port}"))?
}

/// Repeats `attempt` until it succeeds or [`PATIENCE`] runs out.
pub(super) async fn eventually<T, F>(what: &str, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
            result => return result.with_context(|| format!("waited {PATIENCE:?} for {what}")),
        }
    }
}
