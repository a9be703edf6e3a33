CREATE SCHEMA onus;
CREATE TABLE onus.head (
    format bigint NOT NULL,
    origin text NOT NULL,
    size   bigint NOT NULL,
    single boolean PRIMARY KEY DEFAULT true CHECK (single)
);
CREATE TABLE onus.entries (
    idx     bigint PRIMARY KEY,
    leaf    bytea NOT NULL,
    nodes   bytea NOT NULL,
    key     bytea NOT NULL,
    topic   bytea NOT NULL,
    subject bytea,
    query   bytea,
    body_at bigint,
    body    bytea
);
CREATE INDEX ON onus.entries (key, idx);
CREATE INDEX ON onus.entries (topic, subject, idx);
CREATE INDEX ON onus.entries (query, idx) WHERE query IS NOT NULL;
CREATE TABLE onus.blobs (
    digest bytea PRIMARY KEY,
    bytes  bytea NOT NULL
);
CREATE TABLE onus.receipts (
    key   text COLLATE "C" PRIMARY KEY,
    batch bytea NOT NULL,
    first bigint NOT NULL,
    count bigint NOT NULL
);

CREATE FUNCTION onus.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE 'the log is append-only'; END $$;

-- Runs as the owner, so that a role that may only insert moves the head, and only by rows that follow it without a gap.
CREATE FUNCTION onus.grow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE onus.head SET size = high + 1
    FROM (SELECT min(idx) low, max(idx) high, count(*) n FROM added) added
    WHERE size = low AND high - low + 1 = n;
    IF NOT FOUND THEN RAISE 'the log is append-only, and has no gaps'; END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION onus.erase_entry() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.body IS NOT NULL
        OR NOT EXISTS (SELECT FROM onus.entries WHERE key = OLD.key AND topic = 'redaction' AND idx > OLD.idx)
    THEN RAISE 'the log is append-only'; END IF;
    RETURN NEW;
END $$;

CREATE FUNCTION onus.erase_blob() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM onus.entries WHERE key = OLD.digest AND topic = 'redaction')
    THEN RAISE 'the log is append-only'; END IF;
    RETURN OLD;
END $$;

CREATE TRIGGER entries_grow AFTER INSERT ON onus.entries REFERENCING NEW TABLE AS added EXECUTE FUNCTION onus.grow();
CREATE TRIGGER entries_erase BEFORE UPDATE OF body ON onus.entries FOR EACH ROW EXECUTE FUNCTION onus.erase_entry();
CREATE TRIGGER blobs_erase BEFORE DELETE ON onus.blobs FOR EACH ROW EXECUTE FUNCTION onus.erase_blob();
CREATE TRIGGER head_grows BEFORE UPDATE ON onus.head
    FOR EACH ROW WHEN (NEW.size < OLD.size OR NEW.origin <> OLD.origin) EXECUTE FUNCTION onus.refuse();

-- For each statement, because TRUNCATE fires no row trigger.
CREATE TRIGGER entries_stay BEFORE UPDATE OF idx, leaf, nodes, key, topic, subject, query, body_at OR DELETE OR TRUNCATE
    ON onus.entries EXECUTE FUNCTION onus.refuse();
CREATE TRIGGER blobs_stay BEFORE UPDATE OR TRUNCATE ON onus.blobs EXECUTE FUNCTION onus.refuse();
CREATE TRIGGER receipts_stay BEFORE UPDATE OR DELETE OR TRUNCATE ON onus.receipts EXECUTE FUNCTION onus.refuse();
CREATE TRIGGER head_stays BEFORE DELETE OR TRUNCATE ON onus.head EXECUTE FUNCTION onus.refuse();

-- An owner who may not create roles gets a ledger without them; the manual has the grants.
DO $$
DECLARE name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['onus_reader', 'onus_appender'] LOOP
        BEGIN EXECUTE format('CREATE ROLE %I', name);
        EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN NULL; END;
        IF EXISTS (SELECT FROM pg_roles WHERE rolname = name) THEN
            EXECUTE format('GRANT USAGE ON SCHEMA onus TO %1$I; GRANT SELECT ON ALL TABLES IN SCHEMA onus TO %1$I', name);
            IF name = 'onus_appender' THEN GRANT INSERT ON onus.entries, onus.blobs, onus.receipts TO onus_appender; END IF;
        END IF;
    END LOOP;
END $$;
