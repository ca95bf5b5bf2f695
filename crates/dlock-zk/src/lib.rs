//! Distributed locks on ZooKeeper
