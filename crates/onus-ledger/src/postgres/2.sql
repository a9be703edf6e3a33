-- Empty for none. With no default, a writer of version 1 that still runs, and would seal no span, can add no row.
ALTER TABLE onus.entries ADD COLUMN receipt bytea NOT NULL DEFAULT '';
ALTER TABLE onus.entries ALTER COLUMN receipt DROP DEFAULT;
DROP INDEX IF EXISTS onus.entries_key_idx_idx;
CREATE INDEX ON onus.entries (key, idx) WHERE receipt = '';
DROP INDEX IF EXISTS onus.entries_topic_subject_idx_idx;
CREATE INDEX ON onus.entries (topic, subject, idx) WHERE subject IS NOT NULL OR receipt = '' OR topic <> 'action';
CREATE TABLE onus.pages (
    number bigint PRIMARY KEY,
    slots  bytea NOT NULL
);

CREATE TRIGGER entries_keep_receipt BEFORE UPDATE OF receipt ON onus.entries EXECUTE FUNCTION onus.refuse();
CREATE TRIGGER pages_stay BEFORE UPDATE OR DELETE OR TRUNCATE ON onus.pages EXECUTE FUNCTION onus.refuse();

CREATE OR REPLACE FUNCTION onus.erase_entry() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.body IS NOT NULL OR NOT EXISTS (
        SELECT FROM onus.entries WHERE key = OLD.key AND receipt = '' AND topic = 'redaction' AND idx > OLD.idx
    ) THEN RAISE 'the log is append-only'; END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION onus.erase_blob() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM onus.entries WHERE key = OLD.digest AND receipt = '' AND topic = 'redaction')
    THEN RAISE 'the log is append-only'; END IF;
    RETURN OLD;
END $$;

-- Takes the writers' lock, and only then looks at the log's end: unlike a subquery, it sees what was committed meanwhile.
CREATE FUNCTION onus.ends_with(last_idx bigint, peak bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.pg_advisory_xact_lock(1869510003);
    RETURN (SELECT idx = last_idx AND substr(nodes, length(nodes) - 31) = peak FROM onus.entries ORDER BY idx DESC LIMIT 1);
END $$;

-- A statement that adds no row changes nothing, and is no fault.
CREATE OR REPLACE FUNCTION onus.grow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE onus.head SET size = high + 1
    FROM (SELECT min(idx) low, max(idx) high, count(*) n FROM added) added
    WHERE size = low AND high - low + 1 = n;
    IF NOT FOUND THEN
        IF EXISTS (SELECT FROM added) THEN RAISE 'the log is append-only, and has no gaps'; END IF;
    END IF;
    RETURN NULL;
END $$;

-- Whoever may read or add entries may do the same with pages.
DO $$
DECLARE granted record;
BEGIN
    FOR granted IN
        SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl)
        WHERE oid = 'onus.entries'::regclass AND privilege_type IN ('SELECT', 'INSERT')
    LOOP
        EXECUTE format('GRANT %s ON onus.pages TO %s', granted.privilege_type,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
    GRANT EXECUTE ON FUNCTION onus.ends_with TO PUBLIC;
    -- A superuser may be the one who upgrades.
    SELECT relowner::regrole AS owner INTO granted FROM pg_class WHERE oid = 'onus.entries'::regclass;
    EXECUTE format('ALTER TABLE onus.pages OWNER TO %1$s; ALTER FUNCTION onus.ends_with OWNER TO %1$s', granted.owner);
END $$;
