CREATE TABLE head (
    origin TEXT NOT NULL,
    size   INTEGER NOT NULL
);
CREATE TABLE entries (
    idx     INTEGER PRIMARY KEY,
    leaf    BLOB NOT NULL,
    nodes   BLOB NOT NULL,
    key     BLOB NOT NULL,
    topic   TEXT NOT NULL,
    subject BLOB,
    query   BLOB,
    body_at INTEGER,
    body    BLOB
);
CREATE INDEX entries_by_key ON entries (key);
CREATE INDEX entries_by_topic ON entries (topic, subject);
CREATE INDEX entries_by_query ON entries (query) WHERE query IS NOT NULL;
CREATE TABLE blobs (
    digest BLOB PRIMARY KEY,
    bytes  BLOB NOT NULL
);
CREATE TABLE receipts (
    key   TEXT PRIMARY KEY,
    batch BLOB NOT NULL,
    first INTEGER NOT NULL,
    count INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER entries_no_delete BEFORE DELETE ON entries
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

-- INSERT OR REPLACE deletes a row without firing the trigger above.
CREATE TRIGGER entries_no_replace BEFORE INSERT ON entries
WHEN EXISTS (SELECT 1 FROM entries WHERE idx >= NEW.idx)
BEGIN SELECT RAISE(FAIL, 'the log is append-only'); END;

CREATE TRIGGER entries_no_update BEFORE UPDATE OF idx, leaf, nodes, key, topic, subject, query, body_at ON entries
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER entries_erase_by_redaction BEFORE UPDATE OF body ON entries
WHEN NEW.body IS NOT NULL
    OR NOT EXISTS (SELECT 1 FROM entries WHERE key = OLD.key AND +topic = 'redaction' AND idx > OLD.idx)
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER blobs_no_update BEFORE UPDATE ON blobs
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER blobs_erase_by_redaction BEFORE DELETE ON blobs
WHEN NOT EXISTS (SELECT 1 FROM entries WHERE key = OLD.digest AND +topic = 'redaction')
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER head_only_grows BEFORE UPDATE ON head
WHEN NEW.size < OLD.size OR NEW.origin <> OLD.origin
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
