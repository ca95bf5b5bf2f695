//! Distributed locks on MySQL and MariaDB
