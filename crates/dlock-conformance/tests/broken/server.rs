//! A lock server that speaks lines of JSON. Each `has(...)` is a flaw; without them it is sound.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dlock_core::Mode;
use serde::{Deserialize, Serialize};

use crate::{Flaw, has};

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    /// From now on, the connection carries the ids of this client's claims that are granted.
    Subscribe(u64),
    Enter(Claim),
    Renew(Claim),
    Withdraw(Claim),
    List(String),
    Revoke {
        name: String,
        id: String,
        force: bool,
    },
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Claim {
    pub name: String,
    pub id: String,
    pub client: u64,
    pub mode: String,
    pub record: String,
    pub waits: bool,
    pub ttl: Duration,
    pub token: Option<u64>,
    pub revoked: bool,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Answer {
    Stored(Claim),
    Busy,
    Disagrees,
    Done,
    Absent,
    Claims(Vec<Claim>),
}

struct Place {
    claim: Claim,
    entered: Instant,
    expires: Instant,
}

#[derive(Default)]
struct Store {
    queues: BTreeMap<String, Vec<Place>>,
    subscribers: HashMap<u64, TcpStream>,
    last_token: u64,
}

/// Serves until the process ends.
pub(crate) fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (address, store) = (listener.local_addr()?, Arc::new(Mutex::default()));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let store = store.clone();
            std::thread::spawn(move || serve(&stream, &store));
        }
    });
    Ok(address)
}

fn serve(mut stream: &TcpStream, store: &Mutex<Store>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    for line in BufReader::new(stream).lines() {
        let call = serde_json::from_str(&line?)?;
        let mut store = store.lock().expect("no panic");
        let answer = serde_json::to_string(&store.answer(call, stream)?)? + "\n";
        stream.write_all(answer.as_bytes())?;
    }
    Ok(())
}

impl Store {
    fn answer(&mut self, call: Call, stream: &TcpStream) -> io::Result<Answer> {
        Ok(match call {
            Call::Subscribe(client) => {
                self.subscribers.insert(client, stream.try_clone()?);
                Answer::Done
            }
            Call::Enter(claim) => self.enter(claim),
            Call::Renew(claim) if has(Flaw::RenewalPretends) && claim.token.is_some() => {
                Answer::Stored(claim)
            }
            Call::Renew(claim) if has(Flaw::RenewalRevives) => self.enter(claim),
            Call::Renew(claim) => self.renew(&claim).unwrap_or(Answer::Absent),
            Call::Withdraw(claim) => self.with_queue(&claim.name, |queue| {
                let own = queue.iter().position(|place| place.claim.id == claim.id);
                let head = (has(Flaw::ReleaseIgnoresTheOwner) && !queue.is_empty()).then_some(0);
                own.or(head)
                    .map(|index| queue.remove(index))
                    .map_or(Answer::Absent, |_| Answer::Done)
            }),
            Call::List(prefix) => {
                let names = self.queues.range(prefix.clone()..).map(|(name, _)| name.clone());
                let names: Vec<_> = names.take_while(|name| name.starts_with(&prefix)).collect();
                let claims = |queue: &mut Vec<Place>| -> Vec<_> {
                    queue.iter().map(|place| place.claim.clone()).collect()
                };
                Answer::Claims(
                    names.iter().flat_map(|name| self.with_queue(name, claims)).collect(),
                )
            }
            Call::Revoke { name, id, force } => self.with_queue(&name, |queue| {
                queue.retain_mut(|place| {
                    place.claim.revoked |= place.claim.id == id;
                    !(place.claim.id == id && (force || has(Flaw::RevokeDeletes)))
                });
                Answer::Done
            }),
        })
    }

    fn enter(&mut self, mut claim: Claim) -> Answer {
        if let Some(answer) = self.renew(&claim).filter(|_| !has(Flaw::RepeatedEnterQueuesAgain)) {
            return answer;
        }
        if has(Flaw::OneLockPerClient) {
            let others = |place: &Place| place.claim.client != claim.client;
            self.queues.values_mut().for_each(|queue| queue.retain(others));
        }
        if has(Flaw::TrimsRecords) {
            claim.record = claim.record.trim_end().into();
        }
        let refusal = self.with_queue(&claim.name, |queue| {
            match admits(&claim, queue) {
                Err(_) => return Some(Answer::Disagrees),
                Ok(false) if !claim.waits => return Some(Answer::Busy),
                Ok(_) => {}
            }
            let holders = queue.partition_point(|place| place.claim.token.is_some());
            let index = if has(Flaw::NewestWaiterFirst) { holders } else { queue.len() };
            let (claim, now) = (Claim { token: None, ..claim.clone() }, Instant::now());
            queue.insert(index, Place { expires: now + claim.ttl, entered: now, claim });
            None
        });
        refusal.or_else(|| self.renew(&claim)).unwrap_or(Answer::Absent)
    }

    fn renew(&mut self, claim: &Claim) -> Option<Answer> {
        self.with_queue(&claim.name, |queue| {
            let place = queue.iter_mut().rfind(|place| place.claim.id == claim.id)?;
            if !place.claim.revoked {
                place.expires = Instant::now() + claim.ttl;
            }
            if has(Flaw::ExpiresEarly) {
                place.expires -= claim.ttl / 2;
            }
            if has(Flaw::CapsRenewals) {
                place.expires = place.expires.min(place.entered + claim.ttl * 5 / 4);
            }
            Some(Answer::Stored(place.claim.clone()))
        })
    }

    fn with_queue<T>(&mut self, name: &str, change: impl FnOnce(&mut Vec<Place>) -> T) -> T {
        let mut key = if has(Flaw::FoldsCase) { name.to_lowercase() } else { name.into() };
        if has(Flaw::MatchesNamesByPrefix) {
            key = self.queues.keys().find(|other| other.starts_with(name)).cloned().unwrap_or(key);
        }
        let mut queue = self.queues.remove(&key).unwrap_or_default();
        self.settle(&mut queue);
        let result = change(&mut queue);
        self.settle(&mut queue);
        if !queue.is_empty() {
            self.queues.insert(key, queue);
        }
        result
    }

    /// Drops the claims whose leases have ended, and grants those whose turn has come.
    fn settle(&mut self, queue: &mut Vec<Place>) {
        let now = Instant::now();
        queue.retain(|place| {
            let spared = has(Flaw::GrantsToDeadWaiters) && place.claim.token.is_none();
            now < place.expires || spared || has(Flaw::NeverExpires)
        });
        for index in 0..queue.len() {
            let (ahead, [place, ..]) = queue.split_at_mut(index) else { break };
            if place.claim.token.is_some() || !admits(&place.claim, ahead).unwrap_or(false) {
                continue;
            }
            self.last_token = if has(Flaw::TokenRestarts) { 1 } else { self.last_token + 1 };
            place.claim.token = Some(self.last_token);
            if has(Flaw::GrantsToDeadWaiters) {
                place.expires = now + place.claim.ttl;
            }
            if let Some(stream) = self.subscribers.get_mut(&place.claim.client)
                && !has(Flaw::LosesWakeUps)
            {
                let _ = stream.write_all(format!("{}\n", place.claim.id).as_bytes());
            }
        }
    }
}

fn admits(claim: &Claim, ahead: &[Place]) -> dlock_core::Result<bool> {
    let mode = Mode::from_code(&claim.mode);
    let passed = |place: &&Place| {
        has(Flaw::GrantsEveryone)
            || has(Flaw::ReadersPassWriters) && mode == Mode::Shared && place.claim.token.is_none()
    };
    let counted = ahead.iter().filter(|place| !passed(place));
    let overlooked = usize::from(has(Flaw::OnePermitTooMany) && matches!(mode, Mode::Permit(_)));
    mode.admits(counted.skip(overlooked).map(|place| Mode::from_code(&place.claim.mode)))
}
