//! What is checked and created at connect: the server's settings, and the tables.

use std::collections::HashMap;

use dlock_core::{Error, ErrorKind, Result};

use crate::connection::{Answer, Server, column};

/// The statements that create dlock's tables, for a migration. A client runs them itself if a table
/// is missing.
///
/// ```sql
#[doc = include_str!("schema.sql")]
/// ```
pub const SCHEMA: &str = include_str!("schema.sql");

/// Makes sure that the server can keep locks, and describes it.
pub(crate) async fn prepare(server: &Server, allow_lost_writes: bool) -> Result<String> {
    let answers = server.query(include_str!("survey.sql")).await?;
    let [variables, locks, columns, arbiters, claims] = &answers[..] else {
        return Err(Error::unavailable("MySQL did not answer every statement"));
    };
    let variables = Variables::read(variables)?;
    let product = variables.product()?;
    let fixes = variables.durability_fixes();
    if !fixes.is_empty() && !allow_lost_writes {
        return Err(Error::invalid(format!(
            "a crash or a failover of this server may lose a held lock: set {}, \
             or accept the risk with allow_lost_writes=true",
            fixes.join(" and ")
        )));
    }

    if let Some(table) = locks.rows.first() {
        let changes = table_fixes(column(table, 0)?, columns, !arbiters.rows.is_empty())?;
        if !changes.is_empty() {
            return Err(Error::invalid(format!(
                "the table distributed_lock needs a change, which keeps its rows: \
                 ALTER TABLE distributed_lock {};",
                changes.join(", ")
            )));
        }
    }
    if locks.rows.is_empty() || claims.rows.is_empty() {
        server.query(SCHEMA.trim_end()).await.map_err(|error| {
            let message = "cannot create the tables distributed_lock and distributed_lock_claim";
            Error::new(error.kind(), message).with_source(error)
        })?;
    }
    Ok(if variables.semi_sync().is_some() {
        format!("{product}, semi-synchronous")
    } else {
        product
    })
}

/// The clauses of an `ALTER TABLE` that makes someone else's `distributed_lock` fit for sharing.
fn table_fixes(engine: Option<&str>, columns: &Answer, has_arbiter: bool) -> Result<Vec<String>> {
    let (mut changes, mut needed) = (Vec::new(), 0);
    for row in &columns.rows {
        let (name, kind, whole): (&str, &str, &str) =
            (column(row, 0)?, column(row, 1)?, column(row, 2)?);
        let (length, counts, required): (u64, bool, bool) =
            (column(row, 3)?, column(row, 4)?, column(row, 5)?);
        needed += usize::from(matches!(name, "unique_mutex" | "holder_id"));
        let definition = match name {
            // Every collation takes some different names for the same.
            "unique_mutex" if kind == "varbinary" && length >= 510 => continue,
            "unique_mutex" => {
                format!("VARBINARY({}) NOT NULL", length.saturating_mul(4).clamp(510, 3072))
            }
            "holder_id" if kind != "binary" && length >= 39 => continue,
            "holder_id" => "VARCHAR(255) NOT NULL".into(),
            // Each request may use up an id.
            _ if counts && kind != "bigint" => "BIGINT NOT NULL AUTO_INCREMENT".into(),
            _ if required && !counts => format!("{whole} NULL"),
            _ => continue,
        };
        changes.push(format!("MODIFY `{}` {definition}", name.replace('`', "``")));
    }
    if needed < 2 {
        let message = "the table distributed_lock lacks the column unique_mutex or holder_id";
        return Err(Error::invalid(message));
    }
    if !has_arbiter {
        changes.push("ADD UNIQUE (unique_mutex)".into());
    }
    if engine != Some("InnoDB") {
        changes.push("ENGINE = InnoDB".into());
    }
    Ok(changes)
}

struct Variables<'a>(HashMap<&'a str, &'a str>);

impl<'a> Variables<'a> {
    fn read(answer: &'a Answer) -> Result<Self> {
        let pair = |row| Ok((column(row, 0)?, column(row, 1)?));
        answer.rows.iter().map(pair).collect::<Result<_>>().map(Self)
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn product(&self) -> Result<String> {
        let version = self.get("version");
        let (name, oldest) =
            if version.contains("MariaDB") { ("MariaDB", [10, 3]) } else { ("MySQL", [8, 0]) };
        let number = version.split('-').next().unwrap_or_default();
        let parts = number.split('.').map(|part| part.parse().unwrap_or(0));
        if parts.lt(oldest) {
            let [major, minor] = oldest;
            let message = format!(
                "{name} {number} resets its counters at a restart, so tokens would fall: \
                 use {major}.{minor} or later"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(format!("{name} {number}"))
    }

    /// The server's words for a primary and a replica, if it waits for replicas.
    fn semi_sync(&self) -> Option<(&'static str, &'static str)> {
        let enabled =
            |(primary, _): &_| self.get(&format!("rpl_semi_sync_{primary}_enabled")) == "ON";
        [("master", "slave"), ("source", "replica")].into_iter().find(enabled)
    }

    /// The settings to change, so that no commit is acknowledged or seen before it is safe.
    fn durability_fixes(&self) -> Vec<String> {
        let mut fixes = Vec::new();
        let mut require = |name: &str, value: &str, is_safe: &dyn Fn(&str) -> bool| {
            if !is_safe(self.get(name)) {
                fixes.push(format!("{name}={value}"));
            }
        };
        require("innodb_flush_log_at_trx_commit", "1", &|value| matches!(value, "1" | "3"));
        require("sync_binlog", "1", &|value| value == "1" || self.get("log_bin") != "ON");
        if let Some((primary, replica)) = self.semi_sync() {
            let name = |setting: &str| format!("rpl_semi_sync_{primary}_{setting}");
            let an_hour =
                |millis: &str| millis.parse().is_ok_and(|millis: u64| millis >= 3_600_000);
            require(&name("wait_point"), "AFTER_SYNC", &|value| value == "AFTER_SYNC");
            require(&name("timeout"), "4294967295", &an_hour);
            require(&name(&format!("wait_no_{replica}")), "ON", &|value| value == "ON");
        }
        fixes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mysql_versions_that_reset_counters_are_refused() {
        let product = |version| Variables([("version", version)].into()).product().ok();
        assert_eq!(product("10.11.6-MariaDB-0+deb12u1-log").unwrap(), "MariaDB 10.11.6");
        assert_eq!(product("8.0.36").unwrap(), "MySQL 8.0.36");
        assert_eq!(product("10.1.48-MariaDB"), None);
        assert_eq!(product("5.7.44-log"), None);
    }
}

#[test]
fn mysql_column_fits_every_record() {
    let column = format!("record  VARBINARY({})", dlock_core::backend::Claim::MAX_RECORD);
    assert!(SCHEMA.contains(&column));
}
