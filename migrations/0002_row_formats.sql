-- `format` is the version of a row's `state` and `sealed`. A process refuses a row whose format is newer than it knows.
-- Rows keep format 1 until they are next written.
do $$
declare
    table_name text;
begin
    foreach table_name in array array[
        'listings', 'offers', 'approvals', 'deals', 'questions', 'bidders', 'standings', 'seen_events', 'passports',
        'menus', 'requests', 'bids', 'seats', 'pending_asks', 'items', 'checkout_sessions', 'spent_mandates',
        'idempotency_keys', 'sellers', 'grants', 'reputations'
    ] loop
        execute format('alter table %I add column format smallint not null default 1', table_name);
    end loop;
end $$;

-- Staff's lists of deals are columns, so that they do not depend on the format of `state`.
alter table deals
    add column is_disputed boolean not null default false,
    add column is_frozen boolean not null default false;
update deals set is_disputed = true where is_live and state::json->>'disputed' = 'true';
drop index deals_disputed;
create index deals_disputed on deals (id) where is_disputed;
create index deals_frozen on deals (id) where is_frozen;

-- The gateway's own profile under each public URL that it has served, in order of first use.
alter table registry add column marketplace_profiles text[] not null default '{}';
