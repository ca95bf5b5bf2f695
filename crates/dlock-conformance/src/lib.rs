//! The conformance kit for dlock backends: cases, a fault proxy, a torture run and test servers

pub mod server;
