//! The one way in which queues change: commit, see who holds now, and tell them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use dlock_core::backend::{ClaimId, Mode};
use dlock_core::{Error, Result};

use crate::connection::Server;
use crate::error::half_done;
use crate::format::{BATCH, Change, Key, Leaver, Row, Script};
use crate::queue::{Front, Reading};
use crate::wake::{Bells, Waiters};

/// What a client's calls and background tasks share.
pub(crate) struct Store {
    pub server: Server,
    pub ttl: Duration,
    pub waiters: Waiters,
    pub bells: Bells,
}

/// What to read along with a [`Change`].
#[derive(Debug, Default)]
pub(crate) struct Look {
    pub queues: Reading,
    pub claims: Vec<ClaimId>,
    /// Leaves expired claims in the way, since deleting one may wait for its gate.
    pub leave_expired: bool,
    /// Expects a lone entry to find its lock free. A wrong guess costs a second read.
    pub hopeful: bool,
}

/// What a [`Change`] did, and what was read with it.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// How many of [`Change::alone`] and of [`Change::leaving`] were deleted.
    pub deleted: [usize; 2],
    pub claims: HashMap<ClaimId, Row>,
    pub fronts: BTreeMap<Key, Front>,
}

impl Store {
    /// Commits the change, clears expired claims from the fronts, and wakes whoever now holds.
    pub(crate) async fn apply(&self, change: &Change<'_>, look: Look) -> Result<Outcome> {
        let Look { mut queues, claims, leave_expired, hopeful } = look;
        let mut gone: BTreeMap<Key, Vec<Mode>> = BTreeMap::new();
        for Leaver { key, mode, .. } in &change.leaving {
            queues.want(key.clone(), *mode);
            gone.entry(key.clone()).or_default().push(*mode);
        }
        let mut outcome =
            self.round_trip(change, &mut queues, &claims, hopeful && gone.is_empty()).await?;

        // Only a front that was read under the gate's lock shows whom this very change let in. For
        // any other, act as if a writer had left, which wakes every holder.
        let repeated = outcome.deleted[1] < change.leaving.len();
        for (key, modes) in &mut gone {
            if repeated || !queues.fronts.contains_key(key) {
                modes.push(Mode::Exclusive);
            }
        }
        loop {
            let expired =
                queues.fronts.values().flat_map(Front::expired).filter(|_| !leave_expired);
            let leaver = |row: &Row| Leaver { key: row.key.clone(), id: row.id, mode: row.mode };
            let expired: Vec<_> = expired.take(BATCH).map(leaver).collect();
            for Leaver { key, mode, .. } in &expired {
                queues.fronts.remove(key);
                queues.want(key.clone(), *mode);
                gone.insert(key.clone(), vec![Mode::Exclusive]);
            }
            if queues.is_done() {
                break;
            }
            let change = Change { expired, ..Change::default() };
            self.round_trip(&change, &mut queues, &[], false).await.map_err(half_done)?;
        }

        let mut clients = BTreeSet::new();
        for (key, front) in &queues.fronts {
            self.waiters.grant(key, front.holders());
            let admitted = gone.get(key).map(|gone| front.admitted_without(gone));
            clients.extend(
                admitted.into_iter().flatten().filter_map(|row| self.waiters.route(row.id)),
            );
        }
        self.bells.ring(&self.server, clients).await;
        outcome.fronts = queues.fronts;
        Ok(outcome)
    }

    /// One query, with at most one commit.
    async fn round_trip(
        &self,
        change: &Change<'_>,
        queues: &mut Reading,
        claims: &[ClaimId],
        hopeful: bool,
    ) -> Result<Outcome> {
        let lone = match &change.entering[..] {
            [entry] if hopeful && queues.wants_only(&entry.0) => Some(entry),
            _ => None,
        };
        let mut script = Script::default();
        script.add(change.needs_transaction(), || "BEGIN".into());
        let [alone, leaving, entering] = change.write(&mut script, self.ttl);
        let by_id = script.add(!claims.is_empty(), || Row::by_id(claims));
        let page = script.add(!queues.is_done(), || {
            lone.map_or_else(|| queues.select(), |(key, _)| Row::gate(key))
        });
        script.add(change.needs_transaction(), || "COMMIT".into());

        let answers = self.server.query(&script.text()).await?;
        // A query that was killed between two statements can end early without an error.
        if answers.len() != script.len() {
            self.server.forget();
            return Err(Error::unavailable("MySQL did not answer every statement"));
        }
        let rows = |index: Option<usize>| {
            let rows = index.into_iter().flat_map(|index| &answers[index].rows);
            rows.map(Row::read).collect::<Result<Vec<_>>>().inspect_err(|_| self.server.forget())
        };
        if let (Some(entry), Some(entering), Some(page)) = (lone, entering, page) {
            for gate in &answers[page].rows {
                let row = Row::if_alone(entry, answers[entering].drawn, gate);
                if let Some(row) = row.inspect_err(|_| self.server.forget())? {
                    queues.accept(vec![row]);
                }
            }
        } else {
            queues.accept(rows(page)?);
        }
        Ok(Outcome {
            deleted: [alone, leaving]
                .map(|index| index.map_or(0, |index| answers[index].matched as usize)),
            claims: rows(by_id)?.into_iter().map(|row| (row.id, row)).collect(),
            fronts: BTreeMap::new(),
        })
    }
}
