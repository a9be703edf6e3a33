-- The rule of the schemas' `grow`, at less cost to a commit. A ledger has the same format with either, so this may be run
-- on any ledger of format 2, while it is in use.
--
-- It runs as the owner, and setting `search_path` for it is slow. So every name has its schema, operators too.
CREATE OR REPLACE FUNCTION onus.grow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    places bigint[] := ARRAY(SELECT idx FROM added);
    n integer := pg_catalog.cardinality(places);
BEGIN
    IF n OPERATOR(pg_catalog.=) 0 THEN RETURN NULL; END IF;
    -- No two rows share a place, so n rows in the next n places leave none free.
    UPDATE onus.head SET size = size OPERATOR(pg_catalog.+) n
    WHERE size OPERATOR(pg_catalog.<=) ALL (places) AND (size OPERATOR(pg_catalog.+) n) OPERATOR(pg_catalog.>) ALL (places);
    IF NOT FOUND THEN RAISE 'the log is append-only, and has no gaps'; END IF;
    RETURN NULL;
END $$;
