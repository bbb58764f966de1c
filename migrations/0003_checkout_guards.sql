-- What a plain checkout must not touch: the marketplace's items that have a live or sold listing, and the checkout
-- sessions that are bound to deals. Each replica keeps a copy for database outages, and follows `changed_in`, the id
-- of the transaction that last changed the row. Triggers maintain the table, so that no writer can omit a change.

create table checkout_guards (
    -- The key of the row in `items` or `checkout_sessions`.
    id uuid not null,
    is_session boolean not null,
    -- For an item, the id of the listing that holds it.
    listing text,
    is_active boolean not null default true,
    changed_in bigint not null default pg_current_xact_id()::text::bigint,
    primary key (id, is_session)
);
create index on checkout_guards (changed_in, id);

create function hash_item_id(item_id text) returns uuid language sql immutable
return left(encode(sha256(convert_to(item_id, 'UTF8')), 'hex'), 32)::uuid;

create function guard_session() returns trigger language plpgsql as $$
begin
    insert into checkout_guards (id, is_session) values (new.id, true) on conflict do nothing;
    return null;
end $$;
create trigger guard_session after insert on checkout_sessions for each row execute function guard_session();

create function guard_item() returns trigger language plpgsql as $$
begin
    insert into checkout_guards (id, is_session, listing)
    select new.id, false, listing from (select new.state::json->>'listing') as item (listing) where listing is not null
    on conflict (id, is_session) do update set listing = excluded.listing, is_active = true, changed_in = excluded.changed_in;
    return null;
end $$;
create trigger guard_item after insert or update on items for each row execute function guard_item();

create function release_item() returns trigger language plpgsql as $$
declare
    closed json := new.state::json;
begin
    update checkout_guards set is_active = false, changed_in = default
    where id = hash_item_id(closed->>'item_id') and listing = closed->>'id' and is_active and closed->>'status' = 'closed';
    return null;
end $$;
-- The condition avoids parsing JSON on the frequent updates of an open listing.
create trigger release_item after update on listings for each row
when (not new.is_open and new.due_at is null and strpos(new.state, '"status":"closed"') > 0)
execute function release_item();

insert into checkout_guards (id, is_session) select id, true from checkout_sessions;
insert into checkout_guards (id, is_session, listing)
select id, false, state::json->>'listing' from items
where state::json->>'listing' in (
    select state::json->>'id' from listings where state::json->>'status' in ('open', 'reserved', 'sold')
);
