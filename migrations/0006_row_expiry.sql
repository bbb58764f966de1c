-- `delete_at` is when a working row may be deleted, or null while it must be kept. Existing rows get a full retention
-- period from now, as a column default, so that no table is rewritten.
do $$
declare
    table_name text;
    retention constant bigint := 31 * 86400;
    now_seconds constant bigint := extract(epoch from now());
    -- A bidder must outlive its live offers.
    last_expiry constant bigint := greatest(now_seconds + 7 * 86400, (select max(due_at) from offers));
begin
    foreach table_name in array array['offers', 'approvals', 'questions', 'bidders', 'standings'] loop
        execute format(
            'alter table %I add column delete_at bigint default %s',
            table_name, retention + case table_name when 'bidders' then last_expiry else now_seconds end
        );
        execute format('alter table %I alter column delete_at drop default', table_name);
    end loop;
end $$;

update offers set delete_at = null where due_at is not null;
update approvals set delete_at = null where is_pending;
update standings set delete_at = null where strpos(state, '"lapsed":true') > 0;

create index on offers (delete_at) where delete_at is not null;
create index on approvals (delete_at) where delete_at is not null;
create index on questions (delete_at);
create index on bidders (delete_at);
create index on standings (delete_at);
