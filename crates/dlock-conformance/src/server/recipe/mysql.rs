//! MariaDB and MySQL.

use std::net::SocketAddr;

use anyhow::Result;
use async_trait::async_trait;

use super::{Recipe, commas, rights, semisync, words};
use crate::server::node::Node;
use crate::server::probe::ask;
use crate::server::{PASSWORD, Servers, USER};

#[derive(Debug, PartialEq)]
pub(in crate::server) enum MySql {
    MariaDb,
    SemiSync,
    Secure,
    /// Oracle's MySQL, from the package of this name.
    Oracle(&'static str),
}

impl MySql {
    /// The options that making the data directory and serving it must agree on.
    fn storage(&self, node: &Node) -> Vec<String> {
        let dir = &node.dir;
        let mut argv = words!["--no-defaults", "--datadir={dir}/data", "--tmpdir={dir}"];
        argv.extend(match self {
            MySql::Oracle(_) => words!["--performance-schema=OFF"],
            _ => words!["--innodb-log-file-size=16M"],
        });
        if rustix::process::geteuid().is_root() {
            argv.push("--user=root".into());
        }
        argv
    }
}

#[async_trait]
impl Recipe for MySql {
    fn members(&self) -> usize {
        if self.replicated() { 3 } else { 1 }
    }

    fn replicated(&self) -> bool {
        *self == MySql::SemiSync
    }

    fn secured(&self) -> bool {
        *self == MySql::Secure
    }

    fn package(&self) -> Option<&str> {
        if let MySql::Oracle(package) = self { Some(package) } else { None }
    }

    async fn prepare(&self, servers: &Servers, member: usize) -> Result<()> {
        let (program, options) = match self {
            MySql::Oracle(_) => (words!["mysqld"], words!["--initialize-insecure"]),
            _ => (
                words!["mariadb-install-db"],
                words![
                    "--auth-root-authentication-method=normal",
                    "--skip-test-db",
                    "--skip-name-resolve"
                ],
            ),
        };
        servers
            .exec(member, &[program, self.storage(servers.node(member)), options].concat())
            .await
            .map(drop)
    }

    fn command(&self, servers: &Servers, member: usize, extra: &[String]) -> Vec<String> {
        let node @ Node { dir, listen, port, .. } = servers.node(member);
        let mut argv = if self.package().is_some() { words!["mysqld"] } else { words!["mariadbd"] };
        argv.extend(self.storage(node));
        argv.extend(words![
            "--bind-address={listen}",
            "--port={port}",
            "--socket={dir}/socket",
            "--skip-name-resolve",
            "--max-connections=1000",
            // Faults break many handshakes, and enough of those would ban the client.
            "--max-connect-errors=4294967295",
        ]);
        if self.package().is_some() {
            argv.push("--mysqlx=OFF".into());
        }
        if self.replicated() {
            argv.extend(semisync::options(member));
        }
        if let Some(tls) = servers.certificates() {
            let (server, ca) = (&tls.server, &tls.ca);
            argv.extend(words!["--ssl-cert={server}", "--ssl-key={server}", "--ssl-ca={ca}"]);
        }
        [&argv, extra].concat()
    }

    async fn probe(&self, servers: &Servers, member: usize) -> Result<()> {
        // The header of a short first packet: the greeting, or a refusal while there is no user yet.
        ask(servers.node(member).port, "", "\0\0\0").await.map(drop)
    }

    async fn assemble(&self, servers: &Servers) -> Result<()> {
        let (require, grant) = match self {
            MySql::Secure => ("REQUIRE X509", format!("{} ON dlock.*", rights::MYSQL)),
            // No global right, or `read_only` would not bind it.
            _ => ("", "ALL ON `dlock%`.*".to_owned()),
        };
        let sql = format!(
            "SET sql_log_bin = 0; CREATE DATABASE dlock;
             CREATE USER {USER} IDENTIFIED BY '{PASSWORD}' {require}; GRANT {grant} TO {USER}"
        );
        for member in 0..self.members() {
            servers.admin(member, &["--database=mysql", "-e", &sql]).await?;
        }
        if self.replicated() { semisync::assemble(servers).await } else { Ok(()) }
    }

    fn url(&self, servers: &Servers, via: &[SocketAddr]) -> String {
        let query = servers.certificates().map(|tls| format!("?tls=true&{}", tls.query()));
        format!("mysql://{USER}:{PASSWORD}@{}/dlock{}", commas(via), query.unwrap_or_default())
    }

    fn client(&self, servers: &Servers, member: usize) -> Option<Vec<String>> {
        let program = if self.package().is_some() { "mysql" } else { "mariadb" };
        let dir = &servers.node(member).dir;
        Some(words![
            "{program}",
            "--no-defaults",
            "--socket={dir}/socket",
            "-uroot",
            "-BN",
            "--database=dlock"
        ])
    }

    async fn promote(&self, servers: &Servers) -> Result<()> {
        if self.replicated() { semisync::promote(servers).await } else { Ok(()) }
    }

    async fn rejoin(&self, servers: &Servers, member: usize) -> Result<()> {
        if self.replicated() { semisync::rejoin(servers, member).await } else { Ok(()) }
    }
}
