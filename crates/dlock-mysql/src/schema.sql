-- One row for each lock in use, whichever kind of client uses it.
CREATE TABLE IF NOT EXISTS distributed_lock (
    unique_mutex VARBINARY(510) NOT NULL PRIMARY KEY,
    holder_id    VARCHAR(255) CHARACTER SET utf8mb4 NOT NULL,
    create_time  TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB;

-- The holders and waiters of dlock, in order of token.
-- Never truncate or recreate it: its counter is what makes tokens rise.
CREATE TABLE IF NOT EXISTS distributed_lock_claim (
    id      BINARY(32) NOT NULL PRIMARY KEY,
    name    VARBINARY(510) NOT NULL,
    token   BIGINT NOT NULL AUTO_INCREMENT,
    mode    VARBINARY(11) NOT NULL,
    expires DATETIME(6) NOT NULL,
    revoked BOOLEAN NOT NULL DEFAULT FALSE,
    record  VARBINARY(1536) NOT NULL,
    KEY token (token),
    KEY queue (name, token),
    FOREIGN KEY (name) REFERENCES distributed_lock (unique_mutex) ON DELETE CASCADE
) ENGINE = InnoDB;
