//! What the user of each secured set-up may do: the least rights, as its backend's page gives them.

/// The rules of an ACL user.
pub(super) const REDIS: &str = "~dlock:* &dlock:* +eval +evalsha +script|load +subscribe +publish \
    +info +time +exists +del +get +set +hget +hgetall +hrandfield +hset +hdel +pexpire +pexpireat \
    +pexpiretime +scan +type +getrange";

/// The privileges on the database `dlock`.
pub(super) const MYSQL: &str = "CREATE, SELECT, INSERT, UPDATE, DELETE";

/// The prefix of the keys that it may read and write.
pub(super) const ETCD: &str = "/dlock/";

/// A node that exists, and its permissions there. The root is read-only.
pub(super) const ZK: (&str, &str) = ("/dlock", "cdr");
