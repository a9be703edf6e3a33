-- Replaces the schemas' `grow`, which any role could attach to a table of its own, and so move the head or have its own
-- `added` read as the owner. A ledger has the same format with either, so this is run on one that is in use.
--
-- It runs as the owner, and setting `search_path` for it is slow. So every name has its schema, operators too.
CREATE OR REPLACE FUNCTION onus.grow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    places bigint[];
    n integer;
BEGIN
    IF TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'onus' THEN RAISE 'the log is append-only, and grows by its own rows'; END IF;
    places := ARRAY(SELECT idx FROM added);
    n := pg_catalog.cardinality(places);
    IF n OPERATOR(pg_catalog.=) 0 THEN RETURN NULL; END IF;
    -- No two rows share a place, so n rows in the next n places leave none free.
    UPDATE onus.head SET size = size OPERATOR(pg_catalog.+) n
    WHERE size OPERATOR(pg_catalog.<=) ALL (places) AND (size OPERATOR(pg_catalog.+) n) OPERATOR(pg_catalog.>) ALL (places);
    IF NOT FOUND THEN RAISE 'the log is append-only, and has no gaps'; END IF;
    RETURN NULL;
END $$;

-- A trigger needs this right when it is made, and not when it fires.
REVOKE EXECUTE ON FUNCTION onus.grow() FROM PUBLIC;
