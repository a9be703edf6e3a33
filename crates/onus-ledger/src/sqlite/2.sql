ALTER TABLE entries ADD COLUMN receipt BLOB;
DROP INDEX IF EXISTS entries_by_key;
CREATE INDEX entries_by_key ON entries (key) WHERE receipt IS NULL;
DROP INDEX IF EXISTS entries_by_topic;
CREATE INDEX entries_by_topic ON entries (topic, subject) WHERE subject IS NOT NULL OR receipt IS NULL OR topic <> 'action';
CREATE TABLE pages (
    number INTEGER PRIMARY KEY,
    slots  BLOB NOT NULL
);

CREATE TRIGGER entries_keep_receipt BEFORE UPDATE OF receipt ON entries
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER pages_no_delete BEFORE DELETE ON pages
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

CREATE TRIGGER pages_no_replace BEFORE INSERT ON pages
WHEN EXISTS (SELECT 1 FROM pages WHERE number >= NEW.number)
BEGIN SELECT RAISE(FAIL, 'the log is append-only'); END;

CREATE TRIGGER pages_no_update BEFORE UPDATE ON pages
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

DROP TRIGGER IF EXISTS entries_erase_by_redaction;
CREATE TRIGGER entries_erase_by_redaction BEFORE UPDATE OF body ON entries
WHEN NEW.body IS NOT NULL OR NOT EXISTS (
    SELECT 1 FROM entries WHERE key = OLD.key AND receipt IS NULL AND +topic = 'redaction' AND idx > OLD.idx
)
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;

DROP TRIGGER IF EXISTS blobs_erase_by_redaction;
CREATE TRIGGER blobs_erase_by_redaction BEFORE DELETE ON blobs
WHEN NOT EXISTS (SELECT 1 FROM entries WHERE key = OLD.digest AND receipt IS NULL AND +topic = 'redaction')
BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END;
