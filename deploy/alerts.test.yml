# promtool test rules alerts.test.yml
# Each test after the first shows one alert quiet, and later firing once with no other.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: Nothing fires just short of each threshold, for a blip, or for refusals that are meant
    interval: 1m
    input_series:
      - &scraped
        series: 'up{job="rctp", instance="a"}'
        values: 1x90
      - series: 'up{job="rctp", instance="b"}'
        values: 1x9 0 0 1x78
      - series: 'rctp_up{job="rctp", instance="a", part="database"}'
        values: 1x9 0 1x79
      - series: 'rctp_up{job="rctp", instance="a", part="redis"}'
        values: 1x9 0 1x79
      - series: 'rctp_up{job="rctp", instance="a", part="keys"}'
        values: 1x9 0 1x79
      - series: 'rctp_up{job="rctp", instance="a", part="certificate"}'
        values: 1x9 0 1x79
      - series: 'rctp_upstream_addresses{job="rctp", instance="a", health="healthy"}'
        values: 1x90
      - series: 'rctp_upstream_addresses{job="rctp", instance="a", health="unhealthy"}'
        values: 2x90
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="below_floor"}'
        values: 0+481x90
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="trading_paused"}'
        values: 0+481x90
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="unavailable"}'
        values: 0+19x90
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="upstream_unavailable"}'
        values: 0+19x90
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="upstream_mismatch"}'
        values: 0x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="1"}'
        values: 0+995x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="5"}'
        values: 0+1000x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="+Inf"}'
        values: 0+1000x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="proxy", le="1"}'
        values: 0x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="proxy", le="5"}'
        values: 0+1000x90
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="proxy", le="+Inf"}'
        values: 0+1000x90
      - series: 'rctp_queued_calls{job="rctp", instance="a"}'
        values: 2000x90
      - series: 'rctp_backlog{job="rctp", instance="a", kind="outbox"}'
        values: 1000x90
      - series: 'rctp_backlog{job="rctp", instance="b", kind="outbox"}'
        values: 1000x90
      - series: 'rctp_backlog{job="rctp", instance="a", kind="disputes"}'
        values: 5000x90
      - series: 'rctp_backlog{job="rctp", instance="a", kind="marketplace_webhooks"}'
        values: 1000x90
      - series: 'rctp_webhooks_total{job="rctp", instance="b", to="marketplace", result="delivered"}'
        values: 0+10x90
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="agent", result="failed"}'
        values: 0+100x90
      - series: 'rctp_trading_paused{job="rctp", instance="a"}'
        values: 1x50 0x39
      - series: 'rctp_log_lines_dropped_total{job="rctp", instance="a"}'
        values: 7x90
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 90m, exp_samples: []}
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 90m, exp_samples: []}

  - name: RctpDown
    interval: 1m
    input_series:
      - series: 'up{job="rctp", instance="a"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpDown"}', value: 1}]}

  - name: RctpReplicaDown
    interval: 1m
    input_series:
      - *scraped
      - series: 'up{job="rctp", instance="b"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RctpReplicaDown"}', value: 1}]}

  - name: RctpDatabaseDown
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="database"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpDatabaseDown"}', value: 1}]}

  - name: RctpRedisDown
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="redis"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RctpRedisDown"}', value: 1}]}

  - name: RctpKeyFileUnusable
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="keys"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpKeyFileUnusable"}', value: 1}]}

  - name: RctpCertificateUnusable
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="certificate"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RctpCertificateUnusable"}', value: 1}]}

  - name: RctpPublicLogStopped
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="database"}'
        values: 1x15
      - series: 'rctp_up{job="rctp", instance="a", part="log"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpPublicLogStopped"}', value: 1}]}

  - name: RctpGuardIndexUnusable
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="database"}'
        values: 1x15
      - series: 'rctp_up{job="rctp", instance="a", part="guard_index"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpGuardIndexUnusable"}', value: 1}]}

  - name: RctpUpstreamDown
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_upstream_addresses{job="rctp", instance="a", health="healthy"}'
        values: 2x4 0x10
      - series: 'rctp_upstream_addresses{job="rctp", instance="a", health="unhealthy"}'
        values: 0x4 2x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpUpstreamDown"}', value: 1}]}

  - name: RctpCallsFailing
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_calls_total{job="rctp", instance="a", reason=""}'
        values: 0+979x15
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="unavailable"}'
        values: 0+21x15
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="RctpCallsFailing"}', value: 1}]}

  - name: RctpUpstreamFailing
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_calls_total{job="rctp", instance="a", reason=""}'
        values: 0+979x15
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="upstream_unavailable"}'
        values: 0+21x15
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="RctpUpstreamFailing"}', value: 1}]}

  - name: RctpUpstreamMismatch, for the first one, until it is old
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="upstream_mismatch"}'
        values: _x5 1x25
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpUpstreamMismatch"}', value: 1}]}

  - name: RctpUpstreamMismatch, for a later one
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_calls_total{job="rctp", instance="a", reason="upstream_mismatch"}'
        values: 1x19 2x10
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: [{labels: '{alertname="RctpUpstreamMismatch"}', value: 1}]}

  - name: RctpCallsSlow
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="1"}'
        values: 0+980x20
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="5"}'
        values: 0+1000x20
      - series: 'rctp_call_duration_seconds_bucket{job="rctp", instance="a", station="api", le="+Inf"}'
        values: 0+1000x20
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="RctpCallsSlow"}', value: 1}]}

  - name: RctpQueueFilling
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_queued_calls{job="rctp", instance="a"}'
        values: 0x4 2100x10
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="RctpQueueFilling"}', value: 1}]}

  - name: RctpWorkBehind
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_backlog{job="rctp", instance="a", kind="deadlines"}'
        values: 1001x15
      - series: 'rctp_backlog{job="rctp", instance="b", kind="deadlines"}'
        values: 1001x15
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="RctpWorkBehind"}', value: 1}]}

  - name: RctpMarketplaceNotTold, when none is delivered
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_backlog{job="rctp", instance="a", kind="marketplace_webhooks"}'
        values: 1x20
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="agent", result="delivered"}'
        values: 0+10x20
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="RctpMarketplaceNotTold"}', value: 1}]}

  - name: RctpMarketplaceNotTold, when too few are
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_backlog{job="rctp", instance="a", kind="marketplace_webhooks"}'
        values: 1001x20
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="marketplace", result="delivered"}'
        values: 0+10x20
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="RctpMarketplaceNotTold"}', value: 1}]}

  - name: RctpTradingPaused
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_trading_paused{job="rctp", instance="a"}'
        values: 1x70
      - series: 'rctp_trading_paused{job="rctp", instance="b"}'
        values: 1x70
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - {expr: *firing, eval_time: 61m, exp_samples: [{labels: '{alertname="RctpTradingPaused"}', value: 1}]}

  - name: RctpLogLinesDropped
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_log_lines_dropped_total{job="rctp", instance="a"}'
        values: 0x4 3x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpLogLinesDropped"}', value: 1}]}

  - name: RctpDatabaseNotDurable
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_up{job="rctp", instance="a", part="database"}'
        values: 1x15
      - series: 'rctp_up{job="rctp", instance="a", part="durability"}'
        values: 1x4 0x10
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpDatabaseNotDurable"}', value: 1}]}

  - name: RctpTaskRestarted
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_task_restarts_total{job="rctp", instance="a", task="lane"}'
        values: 0x4 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpTaskRestarted"}', value: 1}]}

  - name: RctpRequestsBlocked
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_blocked_calls{job="rctp", instance="a"}'
        values: 0x4 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="RctpRequestsBlocked"}', value: 1}]}

  - name: RctpDeadlinesDeadLettered
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_backlog{job="rctp", instance="a", kind="dead_deadlines"}'
        values: 0x4 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpDeadlinesDeadLettered"}', value: 1}]}

  - name: RctpJobsDeadLettered
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_backlog{job="rctp", instance="a", kind="dead_jobs"}'
        values: 0x4 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpJobsDeadLettered"}', value: 1}]}

  - name: RctpMarketplaceWebhookDropped, the first time
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="agent", result="dropped"}'
        values: 0+1x15
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="marketplace", result="dropped"}'
        values: _x5 1x10
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="RctpMarketplaceWebhookDropped"}', value: 1}]}

  - name: RctpMarketplaceWebhookDropped, a later time
    interval: 1m
    input_series:
      - *scraped
      - series: 'rctp_webhooks_total{job="rctp", instance="a", to="marketplace", result="dropped"}'
        values: 1x70 2x10
    promql_expr_test:
      - {expr: *firing, eval_time: 69m, exp_samples: []}
      - {expr: *firing, eval_time: 73m, exp_samples: [{labels: '{alertname="RctpMarketplaceWebhookDropped"}', value: 1}]}
