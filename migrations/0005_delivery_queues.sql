-- Jobs with the same `subject`, a deal's or a listing's id, run one at a time in order of `id`.
-- A dead-letter job is left out of that order. Both generated columns accept any text in `job`.
alter table jobs
    add column subject text collate "C" generated always as (substring(job from '(?:deal|lst)_[0-9A-Z]{26,52}')) stored,
    add column is_wake boolean generated always as (job like '{"wake":%') stored,
    add column is_dead boolean not null default false,
    add column last_error text;
create index jobs_due on jobs (is_wake, run_at);
create index jobs_by_subject on jobs (subject, id) where not is_dead;
create index jobs_dead on jobs (id) where is_dead;

-- The undelivered events of one feed about one subject, such as a deal. They are sent one at a time, in order.
-- `feeds.delivered` is now the number of the last event that was moved here.
create table webhook_queues (
    id bigint generated always as identity primary key,
    feed uuid not null,
    subject uuid not null,
    profile text not null,
    -- The events' numbers in the feed, ascending. A row is deleted with its last number.
    numbers bigint[] not null,
    -- Concurrency is limited for each `host` and traffic `class`.
    host text collate "C" not null,
    is_deal boolean not null,
    failure_count integer not null default 0,
    replayed_at bigint,
    class integer generated always as (is_deal::integer * 2 + (failure_count > 0 or replayed_at is not null)::integer) stored,
    last_error text,
    -- While a replica sends the first event, `lease` is set and `run_at` is the lease's expiry.
    lease uuid,
    run_at timestamptz not null default now(),
    unique (feed, subject)
);
create index webhook_queues_due on webhook_queues (host, class, run_at);
