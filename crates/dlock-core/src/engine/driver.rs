//! A client's background task. It owns every claim, and does all of their I/O.

use std::collections::{BTreeSet, VecDeque};
use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until, timeout};

use super::life::{Life, Track, Trip};
use super::notifier::{Inbox, Message};
use super::{outbox::Outbox, rules::Rules, telemetry, within};
use crate::backend::{Backend, ClaimId, Moment, Op, Reply, Request, Status};
use crate::{Error, ErrorKind, Mode, Profile, Result};

/// A batch that has come back.
struct Landing {
    track: Track,
    sent: Moment,
    batch: Vec<Request>,
    replies: Result<Vec<Result<Reply>>>,
}

pub(super) struct Driver {
    // The first field, so that if the task is dropped, guards are lost before a session ends.
    lives: FxHashMap<ClaimId, Box<Life>>,
    backend: Arc<dyn Backend>,
    rules: Rules,
    batch: usize,
    calls: Outbox,
    renewals: VecDeque<ClaimId>,
    flights: FuturesUnordered<BoxFuture<'static, Landing>>,
    /// The lanes that are free, by track.
    lanes: [usize; 2],
    alarms: BTreeSet<(Moment, ClaimId)>,
    /// The claims whose withdrawal has failed, and is still to be done.
    stalled: BTreeSet<(Arc<str>, ClaimId)>,
    next_round: Option<Moment>,
    /// The latest failure, if nothing has worked since.
    outage: Option<Error>,
    /// About how many callers have had an answer, and not been heard from since.
    woken: usize,
    closing: Option<Closing>,
    started: Moment,
}

#[derive(Default)]
struct Closing {
    waiters: Vec<oneshot::Sender<Result<()>>>,
    /// Why a claim may have been left on the server.
    failure: Option<Error>,
}

impl Driver {
    pub(super) fn new(backend: Arc<dyn Backend>, profile: &Profile) -> Self {
        Self {
            lives: FxHashMap::default(),
            backend,
            rules: Rules::new(profile),
            batch: profile.batch.max(1),
            calls: Outbox::new(profile),
            renewals: VecDeque::new(),
            flights: FuturesUnordered::new(),
            lanes: [profile.lanes.max(1); 2],
            alarms: BTreeSet::new(),
            stalled: BTreeSet::new(),
            next_round: None,
            outage: None,
            woken: 0,
            closing: None,
            started: Moment::now(),
        }
    }

    pub(super) async fn run(mut self, Inbox(mut inbox): Inbox) {
        let mut messages = Vec::new();
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut set_for = None;
        while self.closing.is_none() || !self.lives.is_empty() {
            let alarm = self.alarms.first().map(|&(moment, _)| moment);
            let next = alarm.into_iter().chain(self.next_round).min();
            if next != set_for {
                set_for = next.inspect(|next| timer.as_mut().reset(next.instant()));
            }
            tokio::select! {
                biased;
                () = &mut timer, if set_for.is_some() => {
                    set_for = None;
                    self.ring(Moment::now());
                }
                Some(landing) = self.flights.next() => self.land(landing),
                1.. = inbox.recv_many(&mut messages, 1024) => {}
                else => return,
            }
            let mut now = self.drain(&mut inbox, &mut messages);
            // Callers that were woken together are about to call together, so those that can run
            // right now go first. A lone caller has been heard from by now, and is not held up.
            if self.woken > 0 && self.lanes[Track::Call as usize] > 0 && self.calls.is_ready() {
                yield_now().await;
                now = self.drain(&mut inbox, &mut messages);
                self.woken = 0;
            }
            self.send(Track::Call, now);
            self.send(Track::Round, now);
        }
        self.flights.clear();
        let _ = timeout(self.rules.timeout(), self.backend.close()).await;
        if let Some(Closing { waiters, failure }) = self.closing {
            let result = failure.map_or(Ok(()), Err);
            waiters.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
        }
    }

    /// Takes in every message that is ready, so that their requests may share a batch.
    fn drain(
        &mut self,
        inbox: &mut UnboundedReceiver<Message>,
        messages: &mut Vec<Message>,
    ) -> Moment {
        messages.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(1024));
        let now = Moment::now();
        messages.drain(..).for_each(|message| self.receive(message, now));
        now
    }

    fn receive(&mut self, message: Message, now: Moment) {
        self.woken = match message {
            Message::Wake(_, Some(_)) => self.woken + 1,
            Message::Start(_) | Message::Release(_) => self.woken.saturating_sub(1),
            _ => self.woken,
        };
        match message {
            // Dropping the life tells its caller.
            Message::Start(_) if self.closing.is_some() => {}
            Message::Start(life) => {
                let id = life.claim.id;
                self.next_round.get_or_insert(now + self.rules.round());
                self.lives.insert(id, life);
                self.update(id, now, |_| {});
            }
            Message::Release(id) => self.update(id, now, |life| life.release(now)),
            Message::Wake(id, token) => self.update(id, now, |life| life.wake(token, now)),
            Message::WakeAll => self.update_all(now, |life| life.wake(None, now)),
            Message::Close(waiter) => {
                self.closing.get_or_insert_default().waiters.extend(waiter);
                self.update_all(now, |life| life.close(now));
            }
        }
    }

    fn ring(&mut self, now: Moment) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(moment, _)| *moment <= now) {
            self.update(id, now, |_| {});
        }
        if self.next_round.is_some_and(|moment| moment <= now) {
            let outage = self.outage.clone();
            self.update_all(now, |life| life.round(outage.as_ref(), now));
            self.next_round = (!self.lives.is_empty()).then(|| now + self.rules.round());
            self.lives.shrink_to(self.lives.len() * 4 + 64);
        }
    }

    fn update_all(&mut self, now: Moment, event: impl Fn(&mut Life)) {
        let mut ids: Vec<_> = self.lives.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.update(id, now, &event));
    }

    /// Applies an event to a claim, and carries out the plan that results.
    fn update(&mut self, id: ClaimId, now: Moment, event: impl FnOnce(&mut Life)) {
        let Some(life) = self.lives.get_mut(&id) else { return };
        event(life);
        let plan = life.plan(now);
        let alarm = plan.alarm.filter(|_| !life.is_done());
        if alarm != life.alarm {
            if let Some(old) = std::mem::replace(&mut life.alarm, alarm) {
                self.alarms.remove(&(old, id));
            }
            self.alarms.extend(alarm.map(|moment| (moment, id)));
        }
        if life.is_stalled() {
            self.stalled.insert((life.claim.name.clone(), id));
        }
        if life.is_done() {
            if !self.stalled.is_empty() {
                self.stalled.remove(&(life.claim.name.clone(), id));
            }
            if let Some(Closing { failure, .. }) = &mut self.closing {
                *failure = failure.take().or_else(|| life.abandoned());
            }
            self.lives.remove(&id);
            return;
        }
        if plan.call {
            self.calls.push(&life.claim, life.is_entering());
        }
        if plan.round {
            self.renewals.push_back(id);
        }
    }

    fn send(&mut self, track: Track, sent: Moment) {
        while self.lanes[track as usize] > 0 {
            let request = |id| self.lives.get_mut(&id)?.request(track, sent);
            let batch: Vec<_> = match track {
                Track::Call => self.calls.take(request),
                Track::Round => {
                    let due = std::iter::from_fn(|| self.renewals.pop_front());
                    due.filter_map(request).take(self.batch).collect()
                }
            };
            if batch.is_empty() {
                return;
            }
            self.lanes[track as usize] -= 1;
            let (backend, limit) = (self.backend.clone(), self.rules.timeout());
            self.flights.push(Box::pin(async move {
                // If a panic ended this task, nothing would withdraw the client's claims.
                let call = AssertUnwindSafe(within(limit, backend.execute(&batch))).catch_unwind();
                let replies =
                    call.await.unwrap_or_else(|_| Err(Error::unavailable("the backend panicked")));
                Landing { track, sent, batch, replies }
            }));
        }
    }

    fn land(&mut self, Landing { track, sent, batch, replies }: Landing) {
        self.lanes[track as usize] += 1;
        let replies = match replies {
            Ok(replies) if replies.len() == batch.len() => replies,
            Ok(_) => {
                vec![Err(Error::unavailable("the backend miscounted its replies")); batch.len()]
            }
            Err(error) => vec![Err(error); batch.len()],
        };
        let mut failures = batch.iter().zip(&replies).filter(|(_, reply)| reply.is_err());
        self.outage = None;
        if let Some((request, Err(error))) = failures.next() {
            let count = 1 + failures.count();
            telemetry::failed(request.op, count, error);
            let total = count == batch.len() && error.kind() == ErrorKind::Unavailable;
            self.outage = total.then(|| error.clone());
        }

        // As good as random on a real clock, and repeatable under paused time.
        let seed = (sent - self.started).as_nanos() as u64;
        let trip = Trip { track, sent, now: Moment::now(), seed };
        for (request, mut reply) in batch.iter().zip(replies) {
            let ends_call =
                matches!(reply, Ok(Reply { status: Status::Held(_) | Status::Withdrawn, .. }));
            self.woken += usize::from(ends_call && track == Track::Call);
            if let (Op::Enter, &Ok(Reply { status, .. })) = (request.op, &reply) {
                reply = self.entered(request, status, trip.now).and(reply);
            }
            self.update(request.claim.id, trip.now, |life| life.answer(request, reply, trip));
        }
        if track == Track::Call {
            self.calls.landed(&batch);
        }
    }

    /// Applies the answer to an `Enter` to the client's other claims on the name.
    fn entered(
        &mut self,
        Request { claim, .. }: &Request,
        status: Status,
        now: Moment,
    ) -> Result<()> {
        let blocked = matches!(status, Status::Busy | Status::Waiting);
        if blocked && !self.stalled.is_empty() {
            let ends = [0, u128::MAX].map(|id| (claim.name.clone(), ClaimId::from(id)));
            let own: Vec<_> = self.stalled.range(&ends[0]..=&ends[1]).map(|&(_, id)| id).collect();
            own.iter().for_each(|&id| self.update(id, now, |life| life.hurry(now)));
            // It may have met only this client's own leavings, which is not "busy".
            if !own.is_empty() {
                let doubt = || Error::unavailable("an earlier claim is still being withdrawn");
                return if claim.waits { Ok(()) } else { Err(doubt()) };
            }
        }
        let shuts_out = |mode| match status {
            Status::Held(_) => mode == Mode::Exclusive || claim.mode == Mode::Exclusive,
            _ => blocked && (mode == Mode::Exclusive || mode == claim.mode),
        };
        for id in self.calls.left_behind(&claim.name) {
            self.update(id, now, |life| {
                if shuts_out(life.claim.mode) {
                    life.refuse_unsent(now);
                }
            });
        }
        Ok(())
    }
}
