# Run with: promtool test rules infra/prometheus/rules_test.yml
rule_files: [rules.yml]
tests:
  - name: one server of two may be down
    interval: 1m
    input_series:
      - {series: 'up{job="keelwatch", instance="a"}', values: 0x20}
      - {series: 'up{job="keelwatch", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: KeelwatchDown, exp_alerts: []}
      - eval_time: 15m
        alertname: KeelwatchDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Keelwatch server can be scraped, so its own notifications may have stopped too

  - name: a service that stays down
    interval: 1m
    input_series:
      - {series: 'keelwatch_service_up{service="log"}', values: 1 0 1x20}
      - {series: 'keelwatch_service_up{service="history"}', values: 1 0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: KeelwatchServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, service: history}
            exp_annotations:
              summary: Keelwatch cannot reach its history

  - name: a stage that lags, beside ones that catch up or wait for the judge
    interval: 1m
    input_series:
      - {series: 'keelwatch_stage_lag_seconds{stage="seal"}', values: 0+60x10}
      - {series: 'keelwatch_stage_lag_seconds{stage="score"}', values: 0x6 200 200 0 0}
      - {series: 'keelwatch_stage_lag_seconds{stage="judge"}', values: 0+60x10}
      - {series: 'keelwatch_judge_breaker_open', values: 1x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: KeelwatchStageLagging
        exp_alerts:
          - exp_labels: {severity: warning, stage: seal}
            exp_annotations:
              summary: The seal stage is more than 2 minutes behind

  - name: a stage that is stuck or slow, beside ones that are idle, busy or waiting for the judge
    interval: 1m
    input_series:
      - {series: 'keelwatch_stage_lag_messages{stage="seal"}', values: 7x30}
      - {series: 'keelwatch_stage_messages_total{stage="seal"}', values: 50x30}
      - {series: 'keelwatch_stage_lag_messages{stage="score"}', values: 900x30}
      - {series: 'keelwatch_stage_messages_total{stage="score"}', values: 0+60x30}
      - {series: 'keelwatch_stage_lag_messages{stage="icm"}', values: 0x30}
      - {series: 'keelwatch_stage_messages_total{stage="icm"}', values: 5x30}
      - {series: 'keelwatch_stage_lag_messages{stage="guard"}', values: 900x30}
      - {series: 'keelwatch_stage_messages_total{stage="guard"}', values: 0+6000x30}
      - {series: 'keelwatch_stage_lag_messages{stage="judge"}', values: 7x30}
      - {series: 'keelwatch_stage_messages_total{stage="judge"}', values: 5x30}
      - {series: 'keelwatch_judge_breaker_open', values: 1x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: KeelwatchStageStalled
        exp_alerts:
          - exp_labels: {severity: critical, stage: seal}
            exp_annotations:
              summary: Work waits for the seal stage, and it has finished none in 5 minutes
      - eval_time: 20m
        alertname: KeelwatchStageBehind
        exp_alerts:
          - exp_labels: {severity: warning, stage: score}
            exp_annotations:
              summary: At its present pace the score stage needs more than 5 minutes for what waits
      - eval_time: 20m
        alertname: KeelwatchJudgeDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The judge's circuit breaker is open, and its tasks wait

  - name: drops count against traffic, and two servers do not double them
    interval: 1m
    input_series:
      - {series: 'keelwatch_events_total{tenant="lossy"}', values: 0+100x30}
      - {series: 'keelwatch_dropped_total{tenant="lossy", cause="sender"}', values: 0+5x30}
      - {series: 'keelwatch_events_total{tenant="busy"}', values: 0+1000x30}
      - {series: 'keelwatch_dropped_total{tenant="busy", cause="sender", instance="a"}', values: 0+6x30}
      - {series: 'keelwatch_dropped_total{tenant="busy", cause="sender", instance="b"}', values: 0+6x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: KeelwatchEventsDropped
        exp_alerts:
          - exp_labels: {severity: warning, tenant: lossy}
            exp_annotations:
              summary: More than 1 in 100 events of the tenant lossy are lost or rejected

  - name: the budget runs low
    interval: 1m
    input_series:
      - {series: 'keelwatch_judge_tokens_today', values: 0+50x20}
      - {series: 'keelwatch_judge_budget_tokens', values: 1000x20}
    alert_rule_test:
      - {eval_time: 17m, alertname: KeelwatchJudgeBudgetLow, exp_alerts: []}
      - eval_time: 19m
        alertname: KeelwatchJudgeBudgetLow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nine tenths of the judge's budget for today are spent. Past it, events stay unjudged

  - name: targets and receivers that stay down
    interval: 1m
    input_series:
      - {series: 'keelwatch_probe_breakers_open{tenant="acme"}', values: 2x20}
      - {series: 'keelwatch_probe_breakers_open{tenant="default"}', values: 0x20}
      - {series: 'keelwatch_receiver_failing{receiver="pager"}', values: 1x20}
      - {series: 'keelwatch_receiver_failing{receiver="chat"}', values: 0x17 1 1 0}
    alert_rule_test:
      - eval_time: 19m
        alertname: KeelwatchProbeTargetsDown
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: Agents of the tenant acme cannot be probed
      - eval_time: 19m
        alertname: KeelwatchReceiverFailing
        exp_alerts:
          - exp_labels: {severity: critical, receiver: pager}
            exp_annotations:
              summary: The receiver pager takes no notifications
