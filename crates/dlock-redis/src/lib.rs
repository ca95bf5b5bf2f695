//! Distributed locks on Redis and Valkey: one server, Sentinel, Cluster or RedLock
