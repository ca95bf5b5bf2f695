//! Distributed locks on the backend that a URL names
