//! Distributed locks on etcd
