//! The stored format, and the statements that change it. The tables are in `schema.sql`.
//!
//! A name's row in `distributed_lock` is its **gate**. The gate keeps other kinds of client out, and
//! its row lock orders the changes to the name's queue: a claim draws its token from the counter
//! only while its transaction holds that lock. So on one name, and only there, the order of tokens
//! is the order of commits, and the queue is the claims in that order.

use std::collections::BTreeMap;
use std::time::Duration;

use dlock_core::backend::{Claim, ClaimId, Mode};
use dlock_core::{Error, Result};
use sqlx::mysql::MySqlRow;

use crate::connection::{check_writable, column};

/// A name with its prefix.
pub(crate) type Key = Vec<u8>;

/// The most requests in a batch, and the most names in any statement.
pub(crate) const BATCH: usize = 256;

/// Starts the `holder_id` of every gate that dlock made. The rest is the id of its claim, for as
/// long as it has had no other, and `queue` from then on.
pub(crate) const OURS: &str = "dlock1:";

/// The condition on a claim whose lease has not ended.
pub(crate) const LIVE: &str = "expires > UTC_TIMESTAMP(6)";

/// A literal that no character set or SQL mode reads as anything but these bytes.
pub(crate) fn literal(bytes: impl AsRef<[u8]>) -> String {
    format!("X'{}'", hex::encode(bytes))
}

fn list<T>(items: impl IntoIterator<Item = T>, each: impl FnMut(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(",")
}

fn ids(ids: impl IntoIterator<Item = ClaimId>) -> String {
    list(ids, |id| format!("'{id}'"))
}

/// A stored claim, with what a read learnt of its gate.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub key: Key,
    pub id: ClaimId,
    pub token: u64,
    pub mode: Mode,
    pub live: bool,
    pub revoked: bool,
    /// Whether the gate is a stranger's lock, under which no claim counts, or was made anew for
    /// another claim, as after a delete that did not cascade.
    pub barred: bool,
    /// Whether the gate names this claim.
    pub alone: bool,
}

impl Row {
    /// Selects these claims.
    pub(crate) fn by_id(claims: &[ClaimId]) -> String {
        Self::select("PRIMARY", &format!("c.id IN ({})", ids(claims.iter().copied())))
    }

    /// Selects the queues of these names, one after another, up to `limit` claims in all.
    pub(crate) fn by_key<'a>(keys: impl IntoIterator<Item = &'a Key>, limit: usize) -> String {
        let keys = list(keys, literal);
        Self::select("queue", &format!("c.name IN ({keys}) ORDER BY c.name, c.token LIMIT {limit}"))
    }

    fn select(index: &str, filter: &str) -> String {
        format!(
            "SELECT c.name, c.id, c.token, c.mode, c.{LIVE}, c.revoked, holder_id, @@read_only \
             FROM distributed_lock_claim c FORCE INDEX ({index}) \
             STRAIGHT_JOIN distributed_lock ON unique_mutex = c.name WHERE {filter}"
        )
    }

    /// Selects a gate, which costs the server much less than its queue does.
    pub(crate) fn gate(key: &Key) -> String {
        let key = literal(key);
        format!("SELECT holder_id, @@read_only FROM distributed_lock WHERE unique_mutex = {key}")
    }

    /// The row of a claim that has just entered, if its [`gate`](Self::gate) names it. Any other
    /// entry renames a gate, so this one is new, and the claim is all of its queue.
    pub(crate) fn if_alone(
        (key, claim): &(Key, &Claim),
        token: u64,
        gate: &MySqlRow,
    ) -> Result<Option<Self>> {
        check_writable(column(gate, 1)?, "MySQL")?;
        let named =
            column::<Option<&[u8]>>(gate, 0)?.and_then(|it| it.strip_prefix(OURS.as_bytes()));
        let alone = token > 0 && named == Some(claim.id.to_string().as_bytes());
        let (id, mode, key) = (claim.id, claim.mode, key.clone());
        let row = Self { key, id, token, mode, live: true, revoked: false, barred: false, alone };
        Ok(alone.then_some(row))
    }

    pub(crate) fn read(row: &MySqlRow) -> Result<Self> {
        check_writable(column(row, 7)?, "MySQL")?;
        let id: &str = column(row, 1)?;
        let holder = column::<Option<&[u8]>>(row, 6)?.unwrap_or_default();
        let named = holder.strip_prefix(OURS.as_bytes());
        Ok(Self {
            key: column(row, 0)?,
            id: parse_id(id)?,
            token: column(row, 2)?,
            mode: Mode::from_code(column(row, 3)?),
            live: column(row, 4)?,
            revoked: column(row, 5)?,
            barred: !named.is_some_and(|named| named == b"queue" || named == id.as_bytes()),
            alone: named == Some(id.as_bytes()),
        })
    }
}

pub(crate) fn parse_id(id: &str) -> Result<ClaimId> {
    id.parse().map_err(|_| Error::invalid(format!("{id:?} is not the id of a claim")))
}

/// A claim to delete.
#[derive(Clone, Debug)]
pub(crate) struct Leaver {
    pub key: Key,
    pub id: ClaimId,
    pub mode: Mode,
}

/// The writes of one commit.
#[derive(Debug, Default)]
pub(crate) struct Change<'a> {
    /// Claims to delete, with their gates, if those still name them.
    pub alone: Vec<Leaver>,
    /// Claims to delete.
    pub leaving: Vec<Leaver>,
    /// Claims to delete if their leases have ended.
    pub expired: Vec<Leaver>,
    /// More gates to delete if they have no claims.
    pub vacant: Vec<Key>,
    /// In order of arrival, which the counter follows within one insert.
    pub entering: Vec<(Key, &'a Claim)>,
    pub renewing: Vec<ClaimId>,
}

/// The statements of one query.
#[derive(Debug, Default)]
pub(crate) struct Script(Vec<String>);

impl Script {
    /// Adds a statement if it is `wanted`, and returns the index of its answer.
    pub(crate) fn add(
        &mut self,
        wanted: bool,
        statement: impl FnOnce() -> String,
    ) -> Option<usize> {
        wanted.then(|| {
            self.0.push(statement());
            self.0.len() - 1
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn text(&self) -> String {
        self.0.join(";")
    }
}

impl Change<'_> {
    /// The gates that it must lock.
    fn gates(&self) -> impl Iterator<Item = &Key> {
        let leavers = self.leaving.iter().chain(&self.expired).map(|leaver| &leaver.key);
        leavers.chain(&self.vacant).chain(self.entering.iter().map(|(key, _)| key))
    }

    /// Whether it takes more than one statement.
    pub(crate) fn needs_transaction(&self) -> bool {
        self.gates().next().is_some() || !(self.alone.is_empty() || self.renewing.is_empty())
    }

    /// Adds its statements, and returns those for `alone`, `leaving` and `entering`.
    pub(crate) fn write(&self, script: &mut Script, ttl: Duration) -> [Option<usize>; 3] {
        let lease = format!("UTC_TIMESTAMP(6) + INTERVAL {} MICROSECOND", ttl.as_micros());
        // A statement's clock stands still while it waits for a row, so it may be behind another's.
        let later = format!("GREATEST(expires, {lease})");
        let leavers = |leavers: &[Leaver]| ids(leavers.iter().map(|leaver| leaver.id));

        // The foreign key takes each claim along with its gate.
        let alone = script.add(!self.alone.is_empty(), || {
            format!(
                "DELETE FROM distributed_lock WHERE unique_mutex IN ({}) AND holder_id IN ({})",
                list(&self.alone, |leaver| literal(&leaver.key)),
                list(&self.alone, |leaver| format!("'{OURS}{}'", leaver.id))
            )
        });

        // Only an insert locks a gate whether it exists or not. Sorting avoids most deadlocks.
        let mut gates: BTreeMap<_, _> = self.gates().map(|key| (key, Vec::new())).collect();
        for (key, claim) in &self.entering {
            gates.entry(key).or_default().push(claim.id);
        }
        script.add(!gates.is_empty(), || {
            let gate = |(key, entering): (_, &Vec<ClaimId>)| match entering[..] {
                [id] => format!("({},'{OURS}{id}')", literal(key)),
                _ => format!("({},'{OURS}queue')", literal(key)),
            };
            format!(
                "INSERT INTO distributed_lock (unique_mutex, holder_id) VALUES {} \
                 ON DUPLICATE KEY UPDATE holder_id = IF({}, '{OURS}queue', holder_id)",
                list(&gates, gate),
                is_ours()
            )
        });

        let leaving = script.add(!self.leaving.is_empty(), || {
            format!("DELETE FROM distributed_lock_claim WHERE id IN ({})", leavers(&self.leaving))
        });
        script.add(!self.expired.is_empty(), || {
            let ids = leavers(&self.expired);
            format!("DELETE FROM distributed_lock_claim WHERE id IN ({ids}) AND NOT ({LIVE})")
        });

        // A repeat writes too, so that its reply waits for a replica as the first one would have.
        let entering = script.add(!self.entering.is_empty(), || {
            let row = |(key, claim): &(Key, &Claim)| {
                let (name, record) = (literal(key), literal(claim.record()));
                format!("('{}',{name},'{}',{lease},{record})", claim.id, claim.mode.code())
            };
            format!(
                "INSERT INTO distributed_lock_claim (id, name, mode, expires, record) VALUES {} \
                 ON DUPLICATE KEY UPDATE expires = IF({LIVE} AND NOT revoked, {later}, expires)",
                list(&self.entering, row)
            )
        });
        // It takes no gate, so no stuck transaction on one name delays the renewal of another.
        script.add(!self.renewing.is_empty(), || {
            format!(
                "UPDATE distributed_lock_claim SET expires = {later} \
                 WHERE id IN ({}) AND {LIVE} AND NOT revoked",
                ids(self.renewing.iter().copied())
            )
        });

        // These gates are locked, so no claim can enter between the test and the delete.
        gates.retain(|_, entering| entering.is_empty());
        script.add(!gates.is_empty(), || {
            format!(
                "DELETE FROM distributed_lock WHERE unique_mutex IN ({}) AND {} AND \
                 (SELECT 1 FROM distributed_lock_claim c FORCE INDEX (queue) \
                  WHERE c.name = unique_mutex LIMIT 1) IS NULL",
                list(gates.keys(), literal),
                is_ours()
            )
        });
        [alone, leaving, entering]
    }
}

/// The condition on a gate that dlock made, whatever the column's collation.
pub(crate) fn is_ours() -> String {
    format!("CAST(holder_id AS BINARY) LIKE '{OURS}%'")
}
