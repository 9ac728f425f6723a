rule_files: [../../examples/alerts.yml]
tests:
  - name: a healthy store with a short outage raises nothing
    interval: 1m
    input_series:
      - { series: spillway_accepting, values: 1x30 }
      - { series: spillway_buffer_usage_ratio, values: 0x10 0.001 0.002 0x18 }
      - { series: 'spillway_fallback_active{queue="q"}', values: 0x10 1 1 0x18 }
      - { series: 'spillway_forwarder_state{queue="q",state="blocked"}', values: 0x30 }
      - { series: 'spillway_oldest_age_seconds{queue="q"}', values: 0x10 60 120 0x18 }
      - { series: 'spillway_messages{queue="q",state="waiting"}', values: 0x10 500 900 0x18 }
      - { series: 'spillway_messages{queue="q",state="dead"}', values: 0x30 }
      - { series: 'spillway_dropped_total{queue="q"}', values: 7x30 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: [] }

  - name: a long outage warns well before the store is full, and in the end raises everything
    interval: 1m
    input_series:
      - { series: spillway_accepting, values: 1x49 0x10 }
      - { series: spillway_buffer_usage_ratio, values: 0+0.02x50 1x9 }
      - { series: 'spillway_fallback_active{queue="q"}', values: 1x60 }
      - { series: 'spillway_forwarder_state{queue="q",state="blocked"}', values: 0x40 1x19 }
      - { series: 'spillway_oldest_age_seconds{queue="q"}', values: 0+60x60 }
      - { series: 'spillway_messages{queue="q",state="dead"}', values: 0x50 1x9 }
      - { series: 'spillway_dropped_total{queue="q"}', values: 0x50 3x9 }
    alert_rule_test:
      - alertname: SpillwayDestinationDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, queue: q }
            exp_annotations: { summary: The destination of q takes nothing. Messages are being kept. }
      - alertname: SpillwayFullWithinAnHour
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: At this rate the store is full within an hour. }
      - { alertname: SpillwayNearlyFull, eval_time: 10m, exp_alerts: [] }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 55m, exp_samples: [{ labels: "{}", value: 8 }] }

  - name: a deploy, in which a backlog waits for minutes and one look fails, raises nothing
    interval: 1m
    input_series:
      - { series: spillway_handoff_up, values: 1x10 0 1x18 }
      - { series: spillway_handoff_oldest_age_seconds, values: 0x10 0+60x10 0x8 }
      - { series: spillway_handoff_unreadable, values: 0x12 1 0x16 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: [] }

  - name: a backlog that stays, an object that cannot be read and a place that is gone each raise an alert
    interval: 1m
    input_series:
      - { series: spillway_handoff_up, values: 1x24 0x5 }
      - { series: spillway_handoff_oldest_age_seconds, values: 0+60x30 }
      - { series: spillway_handoff_unreadable, values: 0x9 2x20 }
    alert_rule_test:
      - { alertname: SpillwayBacklogWaits, eval_time: 20m, exp_alerts: [] }
      - alertname: SpillwayBacklogWaits
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A backlog was handed over 21m 0s ago, and no store has taken all of it in." }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 27m
        exp_samples:
          - { labels: '{alertname="SpillwayBacklogWaits"}', value: 1 }
          - { labels: '{alertname="SpillwayHandoffUnreadable"}', value: 1 }
          - { labels: '{alertname="SpillwayHandoffUnreachable"}', value: 1 }
