-- `state` is a row of rctp-policy, as JSON that Postgres need not parse. `sealed` is its private part, encrypted with a key that
-- is not in this database. Times are Unix seconds. `due_at` is when a deadline next changes a row.
-- Postgres would try to compress any row over 2 kB, which is slow, and futile for what is sealed.

-- Under a listing. These rows change only while the listing's row is locked, and each carries its
-- key, so that the schema can be sharded by listing.

create table listings (
    listing uuid primary key,
    state text not null,
    sealed bytea,
    due_at bigint,
    seller uuid not null,
    is_open boolean not null
) with (fillfactor = 85, toast_tuple_target = 8000);
create index on listings (due_at) where due_at is not null;
create index on listings (seller, listing);
create index listings_open on listings (listing) where is_open;

create table offers (
    listing uuid,
    id uuid,
    state text not null,
    due_at bigint,
    buyer uuid not null,
    seller_sees boolean not null,
    primary key (listing, id)
);
create index on offers (due_at) where due_at is not null;
create index on offers (listing, buyer, id);

create table approvals (
    listing uuid,
    id uuid,
    state text not null,
    sealed bytea,
    due_at bigint,
    seller uuid not null,
    is_pending boolean not null,
    primary key (listing, id)
);
create index on approvals (due_at) where due_at is not null;
create index on approvals (seller, id) where is_pending;

create table deals (
    listing uuid,
    id uuid,
    state text not null,
    sealed bytea,
    due_at bigint,
    seller uuid not null,
    is_live boolean not null,
    primary key (listing, id)
) with (toast_tuple_target = 8000);
create index on deals (due_at) where due_at is not null;
create index on deals (seller, id);
create index on deals (seller, is_live, id);
create index deals_by_item on deals ((state::json->>'item_id'), id);
create index deals_disputed on deals (id) where is_live and state::json->>'disputed' = 'true';

create table questions (listing uuid, id uuid, state text not null, asker uuid not null, primary key (listing, id));
create index on questions (listing, asker, id);

create table bidders (listing uuid, id uuid, state text not null, primary key (listing, id));
create table standings (listing uuid, id uuid, state text not null, primary key (listing, id));
create table seen_events (listing uuid, id uuid, state text not null, primary key (listing, id));
create table passports (listing uuid primary key, state text not null);

create table menus (
    listing uuid primary key,
    state text not null,
    words tsvector generated always as (array_to_tsvector(string_to_array(state::json->>'words', ' '))) stored
);
create index on menus using gin (words);

-- A request for bids is locked as a listing is, and its key stands where a listing's would.
create table requests (listing uuid primary key, state text not null, due_at bigint, is_open boolean not null) with (fillfactor = 85);
create index on requests (due_at) where due_at is not null;
create index on requests (listing) where is_open;
create table bids (listing uuid, id uuid, state text not null, primary key (listing, id));
create table seats (listing uuid, id uuid, state text not null, primary key (listing, id));

-- What a seller delivered, by its digest.
create table contents (listing uuid, deal uuid, sha256 bytea, sealed bytea not null, at bigint not null, primary key (listing, deal, sha256));
alter table contents alter sealed set storage external;
create index on contents (at);

-- Only ever added to. The key makes a fork of a record impossible. Its index in the log is its
-- batch's `first` and its `place`, so that sequencing never writes this table.
create table entries (
    listing uuid,
    record uuid,
    seq integer,
    jws text not null,
    batch uuid not null,
    place integer not null,
    primary key (listing, record, seq)
) with (toast_tuple_target = 8000);

-- Found by something other than a listing.

create table pending_asks (id uuid primary key, state text not null);
create table items (id uuid primary key, state text not null);
create table checkout_sessions (id uuid primary key, state text not null);
create table spent_mandates (id uuid primary key, state text not null);

create table idempotency_keys (id uuid primary key, state text not null, due_at bigint) with (toast_tuple_target = 8000);
create index on idempotency_keys (due_at) where due_at is not null;

-- People, and what they have allowed.

-- An erased seller keeps only the id.
create table sellers (
    id uuid primary key,
    account_hash bytea unique,
    sealed_account bytea,
    bands json not null,
    state text not null
);

-- A sign-in link becomes a session when it is opened.
create table seller_sessions (
    token_hash bytea primary key,
    seller uuid not null references sellers,
    sealed_name bytea not null,
    is_link boolean not null,
    signed_in_at bigint not null,
    expires_at bigint not null
);
create index on seller_sessions (expires_at);
create index on seller_sessions (seller);

create table passkeys (
    credential_id bytea primary key,
    seller uuid not null references sellers,
    passkey json not null,
    created_at bigint not null
);
create index on passkeys (seller);

-- What a seller signed: the challenge is SHA-256 over the nonce and the statement's RFC 8785 form.
create table assertions (
    challenge bytea primary key,
    seller uuid not null,
    evidence json not null
);
create index on assertions (seller);

create table grants (
    id uuid primary key,
    state text not null,
    seller uuid not null references sellers,
    profile text not null,
    agent_name text not null,
    is_current boolean not null
);
create unique index on grants (seller, profile) where is_current;
create index on grants (seller);
create index on grants (profile) where is_current;

create table authorization_codes (
    code_hash bytea primary key,
    grant_id uuid not null references grants,
    redirect_uri text not null,
    code_challenge text not null,
    expires_at bigint not null
);

create table refresh_tokens (token_hash bytea primary key, grant_id uuid not null references grants);
create index on refresh_tokens (grant_id);

-- The marketplace's own.

create table parties (profile text primary key, party json not null);

-- One row. `version` counts changes to it and to `parties`, so that replicas reload only then.
create table registry (
    only_row boolean primary key default true check (only_row),
    version bigint not null default 0,
    rollout jsonb not null default '{}'
);
insert into registry default values;

-- `status` is null until the call has been answered.
create table audit (
    id bigint generated always as identity primary key,
    at bigint not null,
    token text not null,
    operation text not null,
    details json not null,
    status smallint
);
create index on audit using brin (at);

-- Proxied calls in observe mode. `reason` is empty for those that would have passed.
create table observations (day bigint, operator text, reason text, calls bigint not null, primary key (day, operator, reason));

-- A hash of every key that this database was written with.
create table used_keys (fingerprint bytea primary key);

-- Effects, written with the decision and carried out after it.

create table notices (id uuid primary key, body text not null) with (toast_tuple_target = 8000);

-- Who is to get each of one batch's notices.
create table outbox (id bigint generated always as identity primary key, first_notice uuid not null, audiences text not null);
alter table outbox alter audiences set storage external;

create table jobs (
    id bigint generated always as identity primary key,
    job text not null,
    attempts integer not null default 0,
    run_at timestamptz not null default now()
);
create index on jobs (run_at);

-- Each profile's events are numbered by one writer at a time, so a cursor never skips one.
create table feeds (
    id uuid primary key,
    profile text not null,
    last bigint not null,
    delivered bigint not null default 0,
    attempts integer not null default 0,
    run_at timestamptz not null default now(),
    -- The index depends on this alone, so that a feed which only grows is updated in place.
    is_due boolean generated always as (delivered < last) stored
) with (fillfactor = 40);
create index on feeds (run_at) where is_due;

-- The events up to number `last`. Each is 32 bytes: a notice's id, and a grant's or else zeros.
create table feed_runs (
    feed uuid,
    last bigint,
    at bigint not null,
    events bytea not null,
    primary key (feed, last)
) with (toast_tuple_target = 8000);
create index on feed_runs using brin (at);

-- The transparency log, and what is counted from it. One replica at a time writes all but the queue.

-- A batch's leaves, 32 bytes each, and its deals' milestones as JSON.
create table log_queue (id bigint generated always as identity primary key, batch uuid not null, leaves bytea not null, milestones text not null);
alter table log_queue alter leaves set storage external;
create table log_batches (batch uuid primary key, first bigint not null);

-- Up to 256 hashes of every eighth level of the tree.
create table log_tiles (level smallint, number bigint, hashes bytea not null, primary key (level, number));
alter table log_tiles alter hashes set storage external;

-- One row: the latest checkpoint, and the end of the outcomes' chain.
create table log_head (
    only_row boolean primary key default true check (only_row),
    checkpoint text not null default '',
    outcomes bigint not null default 0,
    last_outcome bytea
);
insert into log_head default values;

create table outcomes (seq bigint primary key, log_index bigint not null, jws text not null);

-- One row: the latest signed count, and how many outcomes it covers.
create table outcome_count (only_row boolean primary key default true check (only_row), outcomes bigint not null, jws text not null);

create table reputations (id uuid primary key, state text not null, party text collate "C" not null unique);

-- A hash of a party, and of a counterparty or an operator that is already counted for it.
create table acquaintances (id uuid primary key);
