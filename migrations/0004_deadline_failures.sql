-- Rows whose deadline could not be applied. The row's own `due_at` is moved to `retry_at`, so the query for due rows
-- never scans it early. A record here is current only while the two are equal: any write of the row resets `due_at`.
create table deadline_failures (
    kind text,
    listing uuid,
    -- Nil for a listing or a request.
    id uuid,
    -- The cursor of the list of dead letters.
    number bigint generated always as identity unique,
    attempts integer not null,
    retry_at bigint not null,
    error text not null,
    is_dead boolean generated always as (retry_at = 9223372036854775807) stored,
    primary key (kind, listing, id)
);
create index deadline_failures_dead on deadline_failures (number) where is_dead;
