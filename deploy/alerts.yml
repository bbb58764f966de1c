# Prometheus rules. The first two expect each replica's admin listener to be scraped as job="rctp".
groups:
  - name: rctp
    rules:
      - alert: RctpDown
        expr: absent(up{job="rctp"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the gateway answers Prometheus.
          action: Read the last lines of a replica's log, and run `rctp check` with its settings.

      - alert: RctpReplicaDown
        expr: up{job="rctp"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          action: Read the last lines of its log, and see whether it ran out of memory.

      - alert: RctpDatabaseDown
        expr: rctp_up{part="database"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to Postgres, so offers, checkouts and sellers' pages fail."
          action: Request `/health` for the cause. Restore a writable primary, and leave the gateway running, since it still forwards plain UCP calls.

      - alert: RctpDatabaseNotDurable
        expr: rctp_up{part="durability"} == 0 and ignoring (part) rctp_up{part="database"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Postgres could lose commits that {{ $labels.instance }} has acknowledged."
          action: Run `rctp check`, which names the setting or the table, and change it back.

      - alert: RctpTaskRestarted
        expr: increase(rctp_task_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The background task {{ $labels.task }} ended on {{ $labels.instance }}, and was restarted."
          action: Find "a background task ended" in the log, and report its cause as a bug.

      - alert: RctpRequestsBlocked
        expr: min_over_time(rctp_blocked_calls[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Requests on {{ $labels.instance }} have waited for database locks for 2 minutes."
          action: Find the listing in the log's "the database did not serve a request" lines, and the lock's holder in `pg_stat_activity`.

      - alert: RctpRedisDown
        expr: rctp_up{part="redis"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so its rate limits are not shared."
          action: Restore Redis or the way to it. An empty one will do.

      - alert: RctpKeyFileUnusable
        expr: rctp_up{part="keys"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use the key file on its disk."
          action: Put the current key file in place with mode 0600, 0640 or 0440, and do not restart the replica before then.

      - alert: RctpCertificateUnusable
        expr: rctp_up{part="certificate"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the certificate on its disk."
          action: Put a readable certificate and its own key in place, and do not restart the replica before then.

      - alert: RctpPublicLogStopped
        expr: min by (job) (rctp_up{part=~"log|count"}) == 0 and min by (job) (rctp_up{part="database"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New entries cannot be proven, or the public export has stopped growing.
          action: Read the error in a replica's output. If the stored tree is not the signed one, find out who changed the database.

      - alert: RctpGuardIndexUnusable
        expr: rctp_up{part="guard_index"} == 0 and ignoring (part) rctp_up{part="database"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no current index of listed items for a database outage."
          action: Read the error in its output. If the index is full, raise proxy.guard_index_capacity and restart the replica.

      - alert: RctpUpstreamDown
        expr: >-
          rctp_upstream_addresses{health="unhealthy"} > 0
          unless ignoring (health) rctp_upstream_addresses{health="healthy"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds no healthy address for the upstream."
          action: Request `upstream.health_path` from the replica's network, and mend the upstream or the way to it.

      # Refusals that are the caller's fault, and trading_paused, are not failures.
      - alert: RctpCallsFailing
        expr: >-
          sum by (job) (rate(rctp_calls_total{reason="unavailable"}[5m]))
          / sum by (job) (rate(rctp_calls_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gateway fails {{ $value | humanizePercentage }} of calls."
          action: Look at `rctp_up` and `rctp_queued_calls`, then at the errors in the log.

      - alert: RctpUpstreamFailing
        expr: >-
          sum by (job) (rate(rctp_calls_total{reason="upstream_unavailable"}[5m]))
          / sum by (job) (rate(rctp_calls_total[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls get no answer from the upstream."
          action: Look at the upstream's load and certificate, and at `upstream.timeout_seconds`.

      # One is enough. A series is born with its first call already counted, which increase() misses.
      - alert: RctpUpstreamMismatch
        expr: >-
          count by (job) (
            increase(rctp_calls_total{reason="upstream_mismatch"}[15m]) > 0
            or (rctp_calls_total{reason="upstream_mismatch"} > 0 unless rctp_calls_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The upstream answered a checkout with something other than the deal's terms.
          action: Find `upstream_mismatch` in the log, and see that the upstream prices that line from `RCTP-Deal`.

      - alert: RctpCallsSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(rctp_call_duration_seconds_bucket{station=~"api|mcp|a2a"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One RCTP call in 100 takes over {{ $value | humanizeDuration }}."
          action: If `rctp_batch_duration_seconds` rose too, look at Postgres's locks and disk, and if not, at the replicas' CPU.

      - alert: RctpQueueFilling
        expr: avg_over_time(rctp_queued_calls[2m]) > 2000
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Calls are waiting for Postgres on {{ $labels.instance }}, and a full queue sheds them."
          action: Give Postgres more CPU or a faster disk, or lower `rate_limit.per_operator`.

      # Every replica reports the same backlog.
      - alert: RctpWorkBehind
        expr: max by (job, kind) (rctp_backlog{kind=~"outbox|jobs|deadlines|log"}) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Background work is behind, with {{ $value }} or more in {{ $labels.kind }}."
          action: Look for a repeated error in the log, and for a long transaction in `pg_stat_activity`.

      - alert: RctpDeadlinesDeadLettered
        expr: max by (job) (rctp_backlog{kind="dead_deadlines"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The deadlines of {{ $value }} or more rows keep failing, and are no longer retried."
          action: Read the causes at `GET /admin/v1/dead-deadlines`, fix them, and call `POST /admin/v1/dead-deadlines/retry`.

      - alert: RctpJobsDeadLettered
        expr: max by (job) (rctp_backlog{kind="dead_jobs"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} or more jobs keep failing, and are retried only every 5 to 10 minutes."
          action: Read the causes at `GET /admin/v1/dead-jobs`, and retry or discard each job.

      - alert: RctpMarketplaceWebhookDropped
        expr: >-
          count by (job) (
            increase(rctp_webhooks_total{to="marketplace", result="dropped"}[1h]) > 0
            or (rctp_webhooks_total{to="marketplace", result="dropped"} > 0 unless rctp_webhooks_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: An event for the marketplace's webhook was dropped after its last retry.
          action: Make `admin.webhook_url` respond 2xx, and call `POST /admin/v1/webhook-replays`.

      - alert: RctpMarketplaceNotTold
        expr: >-
          max by (job) (rctp_backlog{kind="marketplace_webhooks"}) > 1000
          or (
            max by (job) (rctp_backlog{kind="marketplace_webhooks"}) > 0
            unless sum by (job) (rate(rctp_webhooks_total{to="marketplace", result="delivered"}[5m])) > 0
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The marketplace's webhooks are stuck or far behind, so sellers do not hear of approvals.
          action: Make `admin.webhook_url` answer 2xx quickly, and meanwhile read `GET /admin/v1/events`.

      - alert: RctpTradingPaused
        expr: max by (job) (rctp_trading_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Trading has been paused for an hour.
          action: Resume it through the admin API, or silence this if the pause is still meant.

      - alert: RctpLogLinesDropped
        expr: increase(rctp_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping log lines."
          action: Speed up whatever reads its standard output, or set `RUST_LOG=warn`.
