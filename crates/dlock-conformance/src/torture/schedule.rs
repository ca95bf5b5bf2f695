//! Which faults come when: a pure function of the seed.

use std::time::Duration;

use fastrand::Rng;

use crate::harness::SHORT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Step<K> {
    pub kind: K,
    /// The quiet before it.
    pub gap: Duration,
    /// From nothing to two leases, so that some faults cost a lock and some must not.
    pub length: Duration,
    /// Chooses a client or member, modulo their number.
    pub target: usize,
    /// Whether it waits for a grant, and strikes while that holder is between its read and write.
    pub aimed: bool,
    /// Whether a server fault goes to the leader.
    pub at_leader: bool,
    /// Whether a leader that is struck is replaced before it comes back.
    pub replaces: bool,
}

/// Endless steps. The kinds are dealt like cards, so even a short run meets most of them.
pub(super) fn steps<K: Copy>(mut rng: Rng, kinds: Vec<K>) -> impl Iterator<Item = Step<K>> {
    let mut deck = Vec::new();
    std::iter::from_fn(move || {
        if deck.is_empty() {
            deck.clone_from(&kinds);
            rng.shuffle(&mut deck);
        }
        Some(Step {
            kind: deck.pop()?,
            gap: SHORT.mul_f64(rng.f64()),
            length: SHORT.mul_f64(2.0 * rng.f64()),
            target: rng.u16(..).into(),
            aimed: rng.bool(),
            at_leader: rng.bool(),
            replaces: rng.u8(..3) > 0,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(seed: u64, count: usize) -> Vec<Step<u8>> {
        steps(Rng::with_seed(seed), vec![0, 1, 2]).take(count).collect()
    }

    #[test]
    fn the_seed_decides_the_schedule() {
        assert_eq!(first(1, 20), first(1, 20));
        assert_ne!(first(1, 20), first(2, 20));
    }

    #[test]
    fn every_kind_comes_before_any_comes_again() {
        for deal in first(7, 30).chunks(3) {
            let mut kinds: Vec<_> = deal.iter().map(|step| step.kind).collect();
            kinds.sort();
            assert_eq!(kinds, [0, 1, 2]);
        }
    }
}
