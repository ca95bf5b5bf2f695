//! Distributed locks for async Rust: the semantics, the backend contract and an in-memory backend
