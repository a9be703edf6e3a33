-- Every entry is found through the database's own indexes again, and every idempotency key stands in one table.
CREATE TABLE retry_keys (
    key     BLOB PRIMARY KEY,
    request BLOB NOT NULL,
    first   INTEGER NOT NULL,
    count   INTEGER NOT NULL
) WITHOUT ROWID;

-- Format 1 kept the keys of events among those of batches, behind the word `event`. onus supplies `sha256`.
INSERT OR IGNORE INTO retry_keys
SELECT substr(sha256(CASE WHEN key GLOB 'event *' THEN substr(key, 7) ELSE ' batch ' || key END), 1, 16),
       substr(batch, 1, 16), first, count
FROM receipts;

-- Format 2 kept them in the event's row. One without a key had its own id there.
INSERT OR IGNORE INTO retry_keys
SELECT substr(receipt, 1, 16), substr(receipt, 17), idx, 1 FROM entries WHERE receipt <> key ORDER BY idx;

DROP TABLE receipts;
DROP TABLE IF EXISTS pages;
DROP INDEX IF EXISTS entries_by_key;
DROP INDEX IF EXISTS entries_by_topic;
DROP TRIGGER IF EXISTS entries_keep_receipt;
DROP TRIGGER IF EXISTS entries_erase_by_redaction;
DROP TRIGGER IF EXISTS blobs_erase_by_redaction;
ALTER TABLE entries DROP COLUMN receipt;

CREATE INDEX entries_by_key ON entries (key);
CREATE INDEX entries_by_topic ON entries (topic);
CREATE INDEX entries_by_subject ON entries (topic, subject) WHERE subject IS NOT NULL;

CREATE TABLE labels (
    label BLOB NOT NULL,
    idx   INTEGER NOT NULL,
    PRIMARY KEY (label, idx)
) WITHOUT ROWID;

CREATE TRIGGER entries_erase_by_redaction BEFORE UPDATE OF body ON entries
WHEN NEW.body IS NOT NULL
    OR NOT EXISTS (SELECT 1 FROM entries WHERE key = OLD.key AND +topic = 'redaction' AND idx > OLD.idx)
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER blobs_erase_by_redaction BEFORE DELETE ON blobs
WHEN NOT EXISTS (SELECT 1 FROM entries WHERE key = OLD.digest AND +topic = 'redaction')
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER labels_no_update BEFORE UPDATE ON labels
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER labels_erase_with_body BEFORE DELETE ON labels
WHEN EXISTS (SELECT 1 FROM entries WHERE idx = OLD.idx AND body IS NOT NULL)
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
