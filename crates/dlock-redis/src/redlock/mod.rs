//! RedLock: a claim holds the lock while it holds it on a majority of independent nodes.
//!
//! Every node keeps a queue, sorted by the claims' age so that the queues agree. A waiter that a
//! node wakes enters again, everywhere, and holds if a majority says so in that one round. Its
//! token is on a majority before it is used, and so below some node's choice in every later round.

mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dlock_core::backend::{Host, Moment, Op, Reply, Request, Status};
use dlock_core::{Error, ErrorKind, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout_at};

use self::tally::{Goal, Tally, Verdict, no_majority};
use crate::connection::Context;
use crate::format::{Action, Answer, Outcome, Step};
use crate::node::Node;

/// How far a proposal is above the last, to clear the tokens that a batch in flight may take.
/// Tokens must still rise more slowly than a clock in microseconds.
const STRIDE: u64 = 8;

pub(crate) struct RedLock {
    pub nodes: Vec<Arc<Node>>,
    context: Arc<Context>,
    /// The highest token that this client has proposed or seen.
    highest: AtomicU64,
}

impl RedLock {
    pub(crate) fn new(context: &Arc<Context>, hosts: &[Host]) -> Self {
        let nodes = hosts.iter().map(|host| Node::new(context, context.info_for(host))).collect();
        Self { nodes, context: context.clone(), highest: AtomicU64::new(0) }
    }

    pub(crate) async fn execute(&self, batch: &[Request]) -> Vec<Result<Reply>> {
        let (sent, started, patience) = (Moment::now(), Instant::now(), self.context.patience());
        let mut replies = vec![Ok(Reply::until(Status::Waiting, sent)); batch.len()];
        let mut open: Vec<_> = batch.iter().map(goal).enumerate().collect();
        let mut pause = Duration::from_millis(1);
        while !open.is_empty() {
            let verdicts = self.round(batch, &open, started + patience).await;
            let persists = started.elapsed() + pause < patience / 2;
            for ((index, _), verdict) in std::mem::take(&mut open).into_iter().zip(verdicts) {
                match verdict {
                    Verdict::Settle(token) => open.push((index, Goal::Keep(token))),
                    Verdict::Split => open.extend(persists.then_some((index, Goal::Try))),
                    Verdict::Final(status) => {
                        // A waiter's places may be on other nodes than the ones that it wins.
                        let held = matches!(status, Ok(Status::Held(_)));
                        let expires = if held { sent + self.context.ttl } else { sent };
                        replies[index] = status.map(|status| Reply::until(status, expires));
                    }
                }
            }
            if open.iter().any(|&(_, goal)| goal == Goal::Try) {
                sleep(pause).await;
                pause *= 2;
            }
        }
        replies
    }

    /// Asks every node about the requests in `open`, and waits for no more of them than it must.
    async fn round(
        &self,
        batch: &[Request],
        open: &[(usize, Goal)],
        deadline: Instant,
    ) -> Vec<Verdict> {
        let steps: Arc<[Step]> =
            open.iter().map(|&(index, goal)| self.step(&batch[index], goal)).collect();
        let proposal = self.propose();
        let may_rest =
            self.nodes.iter().filter(|node| node.is_resting()).count() * 2 < self.nodes.len();
        let mut pending: FuturesUnordered<_> = (self.nodes.iter().cloned())
            .map(|node| {
                let steps = steps.clone();
                async move {
                    if may_rest && node.is_resting() {
                        return Err(Error::unavailable(format!(
                            "cannot connect to {}",
                            node.address()
                        )));
                    }
                    node.run(&steps, proposal).await
                }
            })
            .collect();

        let mut tallies: Vec<_> =
            open.iter().map(|&(_, goal)| Tally::new(goal, self.nodes.len())).collect();
        let counting = async {
            while !tallies.iter().all(Tally::is_decided)
                && let Some(outcome) = pending.next().await
            {
                for answer in outcome.iter().flat_map(|outcome| &outcome.answers) {
                    if let Ok(Answer::Status(Status::Held(token))) = answer {
                        self.highest.fetch_max(*token, Relaxed);
                    }
                }
                count(&mut tallies, outcome);
            }
        };
        let _ = timeout_at(deadline, counting).await;

        let requests = open.iter().map(|&(index, _)| &batch[index]);
        let verdicts: Vec<_> = requests
            .clone()
            .zip(&tallies)
            .map(|(request, tally)| verdict(request, tally))
            .collect();
        let waits = |(request, verdict): (&Request, &Verdict)| {
            matches!(verdict, Verdict::Final(Ok(Status::Waiting))).then_some(request.claim.id)
        };
        let mut waiters: Vec<_> = requests.zip(&verdicts).map(waits).collect();
        let notifier = self.context.notifier.clone();
        let mut wake = move |tallies: &[Tally]| {
            for (waiter, tally) in waiters.iter_mut().zip(tallies) {
                waiter.take_if(|_| tally.should_wake()).inspect(|&id| notifier.wake(id));
            }
        };
        wake(&tallies);
        if !pending.is_empty() {
            self.context.finish_later(async move {
                while let Some(outcome) = pending.next().await {
                    count(&mut tallies, outcome);
                    wake(&tallies);
                }
            });
        }
        verdicts
    }

    /// Applies the steps everywhere, and gives each node's answers.
    pub(crate) async fn survey(&self, steps: Vec<Step>) -> Result<Vec<Option<Vec<Answer>>>> {
        let (steps, proposal) = (Arc::<[Step]>::from(steps), self.propose());
        self.gather(|node| {
            let steps = steps.clone();
            async move { node.run(&steps, proposal).await?.answers.into_iter().collect() }
        })
        .await
    }

    /// Gives what each node answered: a majority at least, and the rest if they follow soon. A
    /// node that is set up wrongly fails it all.
    pub(crate) async fn gather<T, F>(&self, ask: impl Fn(Arc<Node>) -> F) -> Result<Vec<Option<T>>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
        T: Send + 'static,
    {
        let numbered = |(index, node): (usize, &Arc<Node>)| {
            let answer = ask(node.clone());
            async move { (index, answer.await) }
        };
        let mut pending: FuturesUnordered<_> =
            self.nodes.iter().enumerate().map(numbered).collect();
        let mut answers: Vec<_> = self.nodes.iter().map(|_| None).collect();
        let (mut errors, mut deadline) = (Vec::new(), None);
        while let Some((index, answer)) = match deadline {
            Some(deadline) => timeout_at(deadline, pending.next()).await.unwrap_or(None),
            None => pending.next().await,
        } {
            match answer {
                Ok(answer) => answers[index] = Some(answer),
                Err(error) if error.kind() == ErrorKind::Unavailable => errors.push(error),
                Err(error) => return Err(error),
            }
            if answers.iter().flatten().count() > self.nodes.len() / 2 {
                deadline.get_or_insert(Instant::now() + self.context.freshness() / 4);
            }
        }
        self.context.finish_later(pending.map(drop).collect());
        deadline.map(|_| answers).ok_or_else(|| no_majority(self.nodes.len(), &errors))
    }

    fn propose(&self) -> u64 {
        self.highest.fetch_add(STRIDE, Relaxed) + STRIDE
    }

    fn step(&self, request: &Request, goal: Goal) -> Step {
        let step = |action| Step::doing(action, &self.context.prefix, request);
        match goal {
            // Entering also restores a waiter's place on a node that missed or lost it.
            Goal::Win | Goal::Try => step(Action::Enter),
            Goal::Stay => step(Action::Renew),
            Goal::Keep(token) => Step { payload: token.to_string(), ..step(Action::Renew) },
            Goal::Leave => step(Action::Withdraw),
        }
    }
}

fn goal(request: &Request) -> Goal {
    match (request.op, request.token) {
        (Op::Withdraw, _) => Goal::Leave,
        (_, Some(token)) => Goal::Keep(token),
        (Op::Renew, None) => Goal::Stay,
        _ if request.claim.waits => Goal::Win,
        _ => Goal::Try,
    }
}

fn verdict(request: &Request, tally: &Tally) -> Verdict {
    let entering = request.op == Op::Enter;
    match tally.verdict() {
        // `Busy` makes a waiter poll. It would also spare a `try_lock` the withdrawal that it needs.
        Verdict::Final(Ok(Status::Waiting))
            if entering && request.claim.waits && tally.met_stranger() =>
        {
            Verdict::Final(Ok(Status::Busy))
        }
        Verdict::Final(Ok(Status::Paused(_))) if !entering => Verdict::Final(Ok(Status::Waiting)),
        verdict => verdict,
    }
}

fn count(tallies: &mut [Tally], outcome: Result<Outcome>) {
    match outcome {
        Ok(outcome) => {
            tallies.iter_mut().zip(outcome.answers).for_each(|(tally, answer)| tally.add(answer))
        }
        Err(error) => tallies.iter_mut().for_each(|tally| tally.add(Err(error.clone()))),
    }
}
