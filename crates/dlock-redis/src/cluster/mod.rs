//! Cluster: each lock lives on the primary of its key's slot.

mod slots;

use std::collections::BTreeMap;
use std::sync::Arc;

use dlock_core::backend::{Host, Moment, locked};
use dlock_core::{Error, Result};
use futures_util::future::{join_all, select_ok};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use self::slots::{Member, own_key_in, slot};
use crate::connection::Context;
use crate::error;
use crate::format::{Answer, Outcome, Step};
use crate::node::{Call, Node};
use crate::witness::{Proof, Testimony, Witness, agree};

/// How often a step is sent: to the slot's last known primary, its new one, and the one after that.
const HOPS: usize = 3;

pub(crate) struct Cluster {
    context: Arc<Context>,
    seeds: Vec<Arc<Witness>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    witnesses: Vec<Arc<Witness>>,
    /// Since when they have been asked in vain.
    failing: Option<Moment>,
    view: Option<Arc<View>>,
}

/// The cluster as a majority of its members saw it.
struct View {
    members: Vec<(Member, Arc<Node>)>,
    seen: Proof,
}

/// Where a step goes next: a member, and whether it is still importing the slot.
type Hop = (usize, bool);

impl View {
    fn route(&self, step: &Step) -> Result<Hop> {
        let slot = slot(&step.key);
        let serves =
            |(member, _): &(Member, _)| member.slots.iter().any(|range| range.contains(&slot));
        let unserved =
            || Error::unavailable(format!("no member of the cluster serves slot {slot}"));
        Ok((self.members.iter().position(serves).ok_or_else(unserved)?, false))
    }

    /// A member with no slots is not known to be a primary, but may be importing its first.
    fn follow(&self, to: &Host, asking: bool) -> Result<Hop> {
        let fits = |(member, _): &(Member, _)| {
            [&member.host, &member.ip].contains(&to) && (asking || !member.slots.is_empty())
        };
        let unknown =
            || Error::unavailable(format!("the cluster does not yet agree that {to} is a primary"));
        Ok((self.members.iter().position(fits).ok_or_else(unknown)?, asking))
    }
}

impl Cluster {
    pub(crate) fn new(context: &Arc<Context>, seeds: &[Host]) -> Result<Self> {
        slots::check_prefix(&context.prefix)?;
        let seed = |host: &Host| Witness::new(context, host.clone(), context.info_for(host));
        Ok(Self {
            context: context.clone(),
            seeds: seeds.iter().map(seed).collect(),
            known: Mutex::default(),
        })
    }

    pub(crate) async fn run(&self, steps: &[Step]) -> Result<Outcome> {
        let deadline = Instant::now() + self.context.patience();
        let view = self.view().await?;
        let mut answers =
            vec![Err(Error::unavailable("the lock's slot keeps moving")); steps.len()];
        let mut hops: Vec<_> = steps.iter().map(|step| view.route(step)).enumerate().collect();
        for _ in 0..HOPS {
            let mut shares = BTreeMap::<Hop, Vec<usize>>::new();
            for (index, hop) in hops.drain(..) {
                match hop {
                    Ok(hop) => shares.entry(hop).or_default().push(index),
                    Err(error) => answers[index] = Err(error),
                }
            }
            let sending = shares.iter().map(|(&(member, asking), share)| {
                self.send(&view.members[member].1, asking, steps, share, deadline)
            });
            for (share, replies) in shares.values().zip(join_all(sending).await) {
                for (&index, reply) in share.iter().zip(replies) {
                    match reply {
                        Ok(Answer::Redirect { to, asking }) => {
                            hops.push((index, view.follow(&to, asking)))
                        }
                        reply => answers[index] = reply,
                    }
                }
            }
        }
        Ok(Outcome { answers, proof: Some(view.seen.asked) })
    }

    /// Each step is a call of its own: a call with two keys is refused while their slot moves.
    async fn send(
        &self,
        node: &Node,
        asking: bool,
        steps: &[Step],
        share: &[usize],
        deadline: Instant,
    ) -> Vec<Result<Answer>> {
        // A counter made on the importing side would collide with the one that is being moved.
        let counter = |&index: &usize| match asking {
            true => Vec::new(),
            false => own_key_in(&self.context.prefix, "token", slot(&steps[index].key)),
        };
        let counters: Vec<_> = share.iter().map(counter).collect();
        let calls: Vec<_> = (share.iter().zip(&counters))
            .map(|(&index, counter)| Call { steps: &steps[index..=index], counter, proposal: 0 })
            .collect();
        match timeout_at(deadline, node.run_all(&calls)).await {
            Ok(Ok(outcome)) => outcome.answers,
            Ok(Err(error)) => vec![Err(error); share.len()],
            Err(_) => vec![Err(error::silent(node.address())); share.len()],
        }
    }

    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        let view = self.view().await?;
        let primaries = view.members.iter().filter(|(member, _)| !member.slots.is_empty());
        Ok(primaries.map(|(_, node)| node.clone()).collect())
    }

    pub(crate) async fn close(&self) {
        self.seeds.iter().for_each(|seed| seed.close());
        *self.known.lock().await = Known::default();
    }

    async fn view(&self) -> Result<Arc<View>> {
        let mut known = self.known.lock().await;
        if let Some(view) = known.view.as_ref().filter(|view| view.seen.is_fresh()) {
            return Ok(view.clone());
        }
        // The members may all have moved, as when their containers are replaced.
        let moved = known.failing.take_if(|since| since.elapsed() > 5 * self.context.freshness());
        if known.witnesses.is_empty() || moved.is_some() {
            let seeds = self.seeds.iter().map(|seed| Box::pin(ask(seed.clone())));
            let (Testimony { detail: members, .. }, _) = select_ok(seeds).await?;
            known.witnesses = self.witnesses(&known.witnesses, &members);
        }
        known.failing.get_or_insert_with(Moment::now);
        let questions = known.witnesses.iter().cloned().map(ask);
        let (Testimony { detail: members, .. }, seen) =
            agree(&self.context, "members of the cluster", questions).await?;
        let witnesses = self.witnesses(&known.witnesses, &members);
        let view = Arc::new(View { members: self.nodes(known.view.as_deref(), members), seen });
        *known = Known { witnesses, failing: None, view: Some(view.clone()) };
        Ok(view)
    }

    fn witnesses(&self, before: &[Arc<Witness>], members: &[Member]) -> Vec<Arc<Witness>> {
        let witness = |Member { host, .. }: &Member| {
            let info = self.context.info_for(host);
            let kept = self.seeds.iter().chain(before).find(|witness| witness.is_at(&info));
            kept.cloned().unwrap_or_else(|| Witness::new(&self.context, host.clone(), info))
        };
        members.iter().map(witness).collect()
    }

    /// Keeps the connections of the view before, except to members that are primaries no more.
    fn nodes(&self, before: Option<&View>, members: Vec<Member>) -> Vec<(Member, Arc<Node>)> {
        let mut kept = BTreeMap::new();
        for (old, node) in before.iter().flat_map(|view| &view.members) {
            let stays = |new: &Member| {
                new.host == old.host && (old.slots.is_empty() || !new.slots.is_empty())
            };
            if members.iter().any(stays) {
                kept.insert(&old.host, node.clone());
            } else {
                node.retire();
            }
        }
        let with_node = |member: Member| {
            let fresh = || Node::new(&self.context, self.context.info_for(&member.host));
            let node = kept.remove(&member.host).unwrap_or_else(fresh);
            // Resharding takes a member's lowest slots first.
            let homes = member.slots.iter().cloned().flatten().rev().take(4);
            *locked(&node.records) =
                homes.map(|slot| own_key_in(&self.context.prefix, "term", slot)).collect();
            (member, node)
        };
        members.into_iter().map(with_node).collect()
    }
}

async fn ask(witness: Arc<Witness>) -> Result<Testimony<Vec<Member>>> {
    let (nodes,): (String,) = witness.ask(redis::pipe().cmd("CLUSTER").arg("NODES")).await?;
    let members =
        slots::members(&nodes, &witness.host).ok_or_else(|| error::malformed(&witness.host))?;
    let primaries = members.iter().filter(|member| !member.slots.is_empty());
    let primaries: Vec<_> = primaries.map(|member| member.host.clone()).collect();
    // A member that was reset knows only itself, and would be a majority of one.
    if primaries.is_empty() {
        return Err(Error::unavailable(format!("{} knows no member with a slot", witness.host)));
    }
    Ok(Testimony { primaries, witnesses: members.len(), detail: members })
}
