//! Distributed locks on the backend that a URL names, for programs that choose by configuration.
//!
//! ```
//! # #[tokio::main] async fn main() -> dlock_any::Result<()> {
//! let locks = dlock_any::connect("memory://").await?;
//! locks.mutex("report").lock().await?.unlock().await
//! # }
//! ```
//!
//! | Feature | Schemes | Default |
//! |---|---|---|
//! | none | `memory` | |
//! | `mysql` | `mysql`, `mariadb` | yes |
//! | `redis` | `redis`, `rediss`, `redis+sentinel`, `redis+cluster`, `redlock` | yes |
//! | `zk` | `zk`, `zookeeper` | yes |
//! | `etcd` | `etcd` | no, because building it needs `protoc` |
//!
//! The features `tls` and `metrics` turn those on for every backend.

use dlock_core::backend::Url;
pub use dlock_core::*;

/// Connects to the backend that the URL's scheme names.
///
/// # Errors
///
/// [`ErrorKind::Unsupported`] if this build lacks that backend's feature, and otherwise those of
/// the backend.
///
/// # Cancel safety
///
/// Safe to drop: no claim exists yet.
pub async fn connect(url: &str) -> Result<Locks> {
    let parsed = Url::parse(url)?;
    let scheme = parsed.scheme();
    let feature = match scheme.split('+').next() {
        Some("memory") => return memory::connect(url).await,
        Some("mysql" | "mariadb") => "mysql",
        Some("redis" | "rediss" | "redlock") => "redis",
        Some("zk" | "zookeeper") => "zk",
        Some("etcd") => "etcd",
        _ => {
            return Err(Error::invalid(format!(
                "unknown scheme {scheme}://: use mysql, redis, redlock, etcd or zk"
            )));
        }
    };
    match feature {
        #[cfg(feature = "mysql")]
        "mysql" => dlock_mysql::connect(url).await,
        #[cfg(feature = "redis")]
        "redis" => dlock_redis::connect(url).await,
        #[cfg(feature = "zk")]
        "zk" => dlock_zk::connect(url).await,
        #[cfg(feature = "etcd")]
        "etcd" => dlock_etcd::connect(url).await,
        _ => {
            let first = if feature == "etcd" { "install protoc, and " } else { "" };
            let message = format!(
                "this build has no {feature} backend: {first}build with --features {feature}"
            );
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}
