-- Every entry is found through the database's own indexes again, and every idempotency key stands in one table.
CREATE TABLE onus.retry_keys (
    key     bytea PRIMARY KEY,
    request bytea NOT NULL,
    first   bigint NOT NULL,
    count   bigint NOT NULL
);

-- Format 1 kept the keys of events among those of batches, behind the word `event`.
INSERT INTO onus.retry_keys
SELECT substr(sha256(convert_to(CASE WHEN key LIKE 'event %' THEN substr(key, 7) ELSE ' batch ' || key END, 'UTF8')), 1, 16),
       substr(batch, 1, 16), first, count
FROM onus.receipts ON CONFLICT DO NOTHING;

-- Format 2 kept them in the event's row. One without a key had its own id there.
INSERT INTO onus.retry_keys
SELECT substr(receipt, 1, 16), substr(receipt, 17), idx, 1
FROM onus.entries WHERE receipt <> '' AND receipt <> key ORDER BY idx ON CONFLICT DO NOTHING;

DROP TABLE onus.receipts;
DROP TABLE IF EXISTS onus.pages;
DROP FUNCTION IF EXISTS onus.ends_with;
DROP TRIGGER IF EXISTS entries_keep_receipt ON onus.entries;
-- The two indexes that name this column go with it. A writer of format 2 that still runs can then add no row.
ALTER TABLE onus.entries DROP COLUMN receipt;

CREATE INDEX entries_by_key ON onus.entries (key, idx);
CREATE INDEX entries_by_topic ON onus.entries (topic, idx);
CREATE INDEX entries_by_subject ON onus.entries (topic, subject, idx) WHERE subject IS NOT NULL;

CREATE TABLE onus.labels (
    label bytea NOT NULL,
    idx   bigint NOT NULL,
    PRIMARY KEY (label, idx)
);

CREATE OR REPLACE FUNCTION onus.erase_entry() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.body IS NOT NULL
        OR NOT EXISTS (SELECT FROM onus.entries WHERE key = OLD.key AND topic = 'redaction' AND idx > OLD.idx)
    THEN RAISE 'the log is append-only'; END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION onus.erase_blob() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM onus.entries WHERE key = OLD.digest AND topic = 'redaction')
    THEN RAISE 'the log is append-only'; END IF;
    RETURN OLD;
END $$;

CREATE FUNCTION onus.erase_label() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM onus.entries WHERE idx = OLD.idx AND body IS NOT NULL)
    THEN RAISE 'the log is append-only'; END IF;
    RETURN OLD;
END $$;

CREATE TRIGGER labels_erase BEFORE DELETE ON onus.labels FOR EACH ROW EXECUTE FUNCTION onus.erase_label();
CREATE TRIGGER labels_stay BEFORE UPDATE OR TRUNCATE ON onus.labels EXECUTE FUNCTION onus.refuse();
CREATE TRIGGER retry_keys_stay BEFORE UPDATE OR DELETE OR TRUNCATE ON onus.retry_keys EXECUTE FUNCTION onus.refuse();

-- This runs as the owner. Any role could attach the earlier formats' `grow` to a table of its own, and so move the head
-- or have its own code run with the owner's rights.
CREATE OR REPLACE FUNCTION onus.grow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_TABLE_SCHEMA <> 'onus' THEN RAISE 'the log is append-only, and grows by its own rows'; END IF;
    UPDATE onus.head SET size = high + 1
    FROM (SELECT min(idx) low, max(idx) high, count(*) n FROM added) added
    WHERE size = low AND high - low + 1 = n;
    IF NOT FOUND AND EXISTS (SELECT FROM added) THEN RAISE 'the log is append-only, and has no gaps'; END IF;
    RETURN NULL;
END $$;

-- A trigger needs this right when it is made, and not when it fires.
REVOKE EXECUTE ON FUNCTION onus.grow() FROM PUBLIC;

-- Whoever may read or add entries may do the same with the new tables, and whoever may erase a blob may erase a label.
DO $$
DECLARE granted record;
BEGIN
    FOR granted IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
               CASE privilege_type WHEN 'DELETE' THEN 'onus.labels' ELSE 'onus.labels, onus.retry_keys' END AS tables
        FROM pg_class, aclexplode(relacl)
        WHERE oid = 'onus.entries'::regclass AND privilege_type IN ('SELECT', 'INSERT')
           OR oid = 'onus.blobs'::regclass AND privilege_type = 'DELETE'
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', granted.privilege_type, granted.tables, granted.role);
    END LOOP;
    -- A superuser may be the one who upgrades.
    SELECT relowner::regrole AS owner INTO granted FROM pg_class WHERE oid = 'onus.entries'::regclass;
    EXECUTE format('ALTER TABLE onus.labels OWNER TO %1$s; ALTER TABLE onus.retry_keys OWNER TO %1$s;
                    ALTER FUNCTION onus.erase_label OWNER TO %1$s', granted.owner);
END $$;
