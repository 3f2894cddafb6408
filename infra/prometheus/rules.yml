# Every server of a cluster reports the same figures, so each rule takes the largest and never the sum.
groups:
  - name: keelwatch
    rules:
      - alert: KeelwatchDown
        expr: max(up{job="keelwatch"}) == 0 or absent(up{job="keelwatch"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Keelwatch server can be scraped, so its own notifications may have stopped too

      - alert: KeelwatchServiceDown
        expr: max by (job, service) (keelwatch_service_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Keelwatch cannot reach its {{ $labels.service }}"

      # The judge waits by design while its circuit breaker is open.
      - alert: KeelwatchStageStalled
        expr: >-
          (
            max by (job, stage) (min_over_time(keelwatch_stage_lag_messages[5m])) > 0
            and max by (job, stage) (increase(keelwatch_stage_messages_total[5m])) == 0
          )
          unless on (job, stage) label_replace(keelwatch_judge_breaker_open == 1, "stage", "judge", "", "")
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work waits for the {{ $labels.stage }} stage, and it has finished none in 5 minutes"

      - alert: KeelwatchStageBehind
        expr: >-
          max by (job, stage) (keelwatch_stage_lag_messages)
          > 300 * (max by (job, stage) (rate(keelwatch_stage_messages_total[5m])) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "At its present pace the {{ $labels.stage }} stage needs more than 5 minutes for what waits"

      - alert: KeelwatchStageLagging
        expr: >-
          max by (job, stage) (keelwatch_stage_lag_seconds) > 120
          unless on (job, stage) label_replace(keelwatch_judge_breaker_open == 1, "stage", "judge", "", "")
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.stage }} stage is more than 2 minutes behind"

      - alert: KeelwatchEventsDropped
        expr: >-
          sum by (job, tenant) (max by (job, tenant, cause) (increase(keelwatch_dropped_total[15m])))
          > 0.01 * max by (job, tenant) (increase(keelwatch_events_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than 1 in 100 events of the tenant {{ $labels.tenant }} are lost or rejected"

      - alert: KeelwatchJudgeDown
        expr: max by (job) (keelwatch_judge_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The judge's circuit breaker is open, and its tasks wait

      - alert: KeelwatchProbeTargetsDown
        expr: max by (job, tenant) (keelwatch_probe_breakers_open) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Agents of the tenant {{ $labels.tenant }} cannot be probed"

      - alert: KeelwatchJudgeBudgetLow
        expr: max by (job) (keelwatch_judge_tokens_today) > 0.9 * max by (job) (keelwatch_judge_budget_tokens)
        labels: {severity: warning}
        annotations:
          summary: Nine tenths of the judge's budget for today are spent. Past it, events stay unjudged

      - alert: KeelwatchReceiverFailing
        expr: max by (job, receiver) (keelwatch_receiver_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The receiver {{ $labels.receiver }} takes no notifications"
