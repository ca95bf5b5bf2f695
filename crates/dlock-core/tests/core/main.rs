//! Core's own tests, on the memory backend under paused time.

mod input;
mod network;
mod requests;
mod simulation;
mod telemetry;
mod timing;

use dlock_core::{
    Election, Error, Grant, Guard, Locks, MultiGuard, Mutex, Owner, RwLock, Semaphore,
};

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Locks, Owner, Mutex, RwLock, Semaphore, Election)>();
    shareable::<(Guard, MultiGuard, Grant, Error)>();
};
