SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'rpl_semi_sync_%'
    OR Variable_name IN ('version', 'innodb_flush_log_at_trx_commit', 'log_bin', 'sync_binlog');

SELECT engine FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_name = 'distributed_lock';

SELECT LOWER(column_name), data_type, column_type, COALESCE(character_maximum_length, 0),
    extra LIKE '%auto_increment%', is_nullable = 'NO' AND column_default IS NULL
FROM information_schema.columns
WHERE table_schema = DATABASE() AND table_name = 'distributed_lock'
ORDER BY ordinal_position;

SELECT index_name FROM information_schema.statistics
WHERE table_schema = DATABASE() AND table_name = 'distributed_lock' AND non_unique = 0
GROUP BY index_name
HAVING MIN(LOWER(column_name) = 'unique_mutex' AND sub_part IS NULL) = 1;

SELECT engine FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_name = 'distributed_lock_claim'
