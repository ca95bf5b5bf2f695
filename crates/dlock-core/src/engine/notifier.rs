//! The way into a client's background task.

use tokio::sync::{mpsc, oneshot};

use super::life::Life;
use crate::Result;
use crate::backend::ClaimId;

pub(super) enum Message {
    Start(Box<Life>),
    Release(ClaimId),
    Wake(ClaimId, Option<u64>),
    WakeAll,
    Close(Option<oneshot::Sender<Result<()>>>),
}

pub(crate) struct Inbox(pub(super) mpsc::UnboundedReceiver<Message>);

/// How a backend tells its client that a waiter's turn may have come.
///
/// Its methods never block, and may be called at any time, for any claim. A call that is missed
/// costs the waiter one renewal round.
#[derive(Clone, Debug)]
pub struct Notifier {
    sender: mpsc::UnboundedSender<Message>,
    client: u64,
}

impl Notifier {
    pub(crate) fn new() -> (Self, Inbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, client: random() }, Inbox(receiver))
    }

    /// The client's random id, which is the upper half of each of its claims' ids.
    pub fn client(&self) -> u64 {
        self.client
    }

    /// Makes a waiter ask again.
    pub fn wake(&self, claim: ClaimId) {
        self.send(Message::Wake(claim, None));
    }

    /// Makes every waiter ask again, as after a gap in which wake-ups may have been missed.
    pub fn wake_all(&self) {
        self.send(Message::WakeAll);
    }

    /// Grants the lock to a waiter, which saves it a round trip. This is no hint: it must be as
    /// certain as a reply of [`Status::Held`](crate::backend::Status::Held).
    pub fn granted(&self, claim: ClaimId, token: u64) {
        self.send(Message::Wake(claim, Some(token)));
    }

    /// If the task has ended, the message is dropped, which answers whoever waits on it.
    pub(super) fn send(&self, message: Message) {
        let _ = self.sender.send(message);
    }
}

pub(super) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}
