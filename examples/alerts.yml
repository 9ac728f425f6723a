# Prometheus alert rules for the figures of store.metrics(). Adjust the thresholds to your traffic.
groups:
  - name: spillway
    rules:
      - alert: SpillwayRefusingMessages
        expr: spillway_accepting == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The store refuses pushes. It is full, or its disk is full or stalled.

      # Also catches a queue at its own limit, and refusals that begin and end between two scrapes.
      - alert: SpillwayRefusedMessages
        expr: increase(spillway_buffer_refused_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Pushes were refused for lack of room. spillway_refused_total shows the queues.

      - alert: SpillwayEngineNotAnswering
        expr: spillway_engine_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The engine does not answer, so the queues have no figures. Its disk may have stalled.

      - alert: SpillwayNearlyFull
        expr: spillway_buffer_usage_ratio > 0.8
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The store is {{ $value | humanizePercentage }} full.

      # Over ten minutes, since spillway_buffer_full_in_seconds follows every burst.
      - alert: SpillwayFullWithinAnHour
        expr: predict_linear(spillway_buffer_usage_ratio[10m], 3600) > 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: At this rate the store is full within an hour.

      - alert: SpillwayDestinationDown
        expr: spillway_fallback_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The destination of {{ $labels.queue }} takes nothing. Messages are being kept.

      - alert: SpillwayDestinationBlocked
        expr: spillway_forwarder_state{state="blocked"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The destination of {{ $labels.queue }} needs someone to act. `spillway stats` shows why.

      - alert: SpillwayNoReader
        expr: >
          spillway_messages{state="waiting"} > 0
          unless ignoring (state) (spillway_queue_consumers > 0 or spillway_queue_paused == 1)
          unless ignoring (state) spillway_forwarder_state
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has waiting messages, and no consumer or forwarder."

      - alert: SpillwayMessagesAreOld
        expr: spillway_oldest_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A message of {{ $labels.queue }} was pushed {{ $value | humanizeDuration }} ago and still waits.

      - alert: SpillwayDeadLetters
        expr: spillway_messages{state="dead"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has dead letters. `spillway dead` lists them."

      - alert: SpillwayDroppedMessages
        expr: increase(spillway_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Messages of {{ $labels.queue }} expired, overflowed or were purged.

      # Every instance sees the same place, so these two fire for each of them.
      - alert: SpillwayBacklogWaits
        expr: spillway_handoff_oldest_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A backlog was handed over {{ $value | humanizeDuration }} ago, and no store has taken all of it in.

      - alert: SpillwayHandoffUnreadable
        expr: spillway_handoff_unreadable > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The handoff place has objects that cannot be read. The store's error events name them.

      - alert: SpillwayHandoffUnreachable
        expr: spillway_handoff_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The handoff place cannot be used, so an instance that ends now leaves its backlog on its disk.
