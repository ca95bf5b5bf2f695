//! What a client remembers of its claims, from the first `Enter` to the `Withdraw`.

use std::{collections::HashMap, sync::Arc};

use dlock_core::backend::{Claim, ClaimId};

use crate::format::Slot;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub slot: Slot,
    /// The key's create revision, once it has been seen: its place in the queue, and its token.
    pub revision: Option<i64>,
    /// The lease that the key was last seen on.
    pub lease: i64,
    /// How many deletes were sent. Only the first can show that the lock had been lost.
    pub deletes: u8,
}

/// The slots of one name. Those below `next` are taken, unless they are `free`.
#[derive(Debug, Default)]
struct Slots {
    next: u32,
    free: Vec<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Claims {
    stored: HashMap<ClaimId, Stored>,
    slots: HashMap<Arc<str>, Slots>,
}

impl Claims {
    pub(crate) fn get(&mut self, claim: &Claim) -> Option<&mut Stored> {
        self.stored.get_mut(&claim.id)
    }

    /// Gives a claim a slot, unless it has one.
    pub(crate) fn add(&mut self, claim: &Claim, lease: i64) {
        self.stored.entry(claim.id).or_insert_with(|| {
            let slots = self.slots.entry(claim.name.clone()).or_default();
            let number = slots.free.pop().unwrap_or(slots.next);
            slots.next = slots.next.max(number + 1);
            Stored { slot: Slot { lease, number }, revision: None, lease, deletes: 0 }
        });
    }

    /// Frees the slot of a claim whose key is known not to exist.
    pub(crate) fn remove(&mut self, claim: &Claim) {
        let Some(stored) = self.stored.remove(&claim.id) else { return };
        let Some(slots) = self.slots.get_mut(&claim.name) else { return };
        slots.free.push(stored.slot.number);
        if slots.free.len() == slots.next as usize {
            self.slots.remove(&claim.name);
        }
        self.stored.shrink_to(self.stored.len() * 4 + 256);
        self.slots.shrink_to(self.slots.len() * 4 + 256);
    }
}
