# promtool test rules alerts.test.yaml
#
# One test an alert, with one sample a minute. Replicas `a` and `b` are a leader and its standby.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: NegsyncOutOfSync
    interval: 1m
    input_series:
      - series: negsync_out_of_sync_seconds{job="negsync", instance="a", namespace="shop", service="web"}
        values: 0 59 119 179 0
      # Pods that never stop changing.
      - series: negsync_out_of_sync_seconds{job="shard-2", instance="c", namespace="pay", service="api"}
        values: 3 8 2 9 4
    alert_rule_test:
      - {alertname: NegsyncOutOfSync, eval_time: 2m}
      - {alertname: NegsyncOutOfSync, eval_time: 4m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncOutOfSync", alertstate="firing"}
        eval_time: 3m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncOutOfSync", alertstate="firing", severity="critical", job="negsync", namespace="shop", service="web"}
            value: 1

  - name: NegsyncNotSynced
    interval: 1m
    input_series:
      # The reason changes, and then the leader does.
      - series: negsync_service_synced{job="negsync", instance="a", namespace="shop", service="web", reason="CloudError"}
        values: 0 0 stale
      - series: negsync_service_synced{job="negsync", instance="a", namespace="shop", service="web", reason="Conflict"}
        values: _ _ 0 0 stale
      - series: negsync_service_synced{job="negsync", instance="b", namespace="shop", service="web", reason="Conflict"}
        values: _ _ _ _ 0 0 0 stale
      - series: negsync_service_synced{job="negsync", instance="b", namespace="shop", service="web", reason="Synced"}
        values: _ _ _ _ _ _ _ 1
      - series: negsync_service_synced{job="shard-2", instance="c", namespace="pay", service="api", reason="Paused"}
        values: 0x7
      # A new Service that is slow to fill, and one that never does.
      - series: negsync_service_synced{job="shard-2", instance="c", namespace="pay", service="new", reason="Provisioning"}
        values: 0x3 stale
      - series: negsync_service_synced{job="shard-2", instance="c", namespace="pay", service="new", reason="Synced"}
        values: _x4 1x3
      - series: negsync_service_synced{job="shard-2", instance="c", namespace="pay", service="stuck", reason="Provisioning"}
        values: 0x5 stale
    alert_rule_test:
      - {alertname: NegsyncNotSynced, eval_time: 4m}
      - {alertname: NegsyncNotSynced, eval_time: 7m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncNotSynced", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncNotSynced", alertstate="firing", severity="warning", job="negsync", namespace="shop", service="web"}
            value: 1
          - labels: ALERTS{alertname="NegsyncNotSynced", alertstate="firing", severity="warning", job="shard-2", namespace="pay", service="stuck"}
            value: 1

  - name: NegsyncPaused
    interval: 1m
    input_series:
      # The leader changes during the pause.
      - series: negsync_service_synced{job="negsync", instance="a", namespace="shop", service="web", reason="Paused"}
        values: 0x30 stale
      - series: negsync_service_synced{job="negsync", instance="b", namespace="shop", service="web", reason="Paused"}
        values: _x31 0x30 stale
      - series: negsync_service_synced{job="negsync", instance="a", namespace="shop", service="short", reason="Paused"}
        values: 0x20 stale
      - series: negsync_service_synced{job="negsync", instance="a", namespace="shop", service="other", reason="Conflict"}
        values: 0x62
    alert_rule_test:
      - {alertname: NegsyncPaused, eval_time: 59m}
      - {alertname: NegsyncPaused, eval_time: 62m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncPaused", alertstate="firing"}
        eval_time: 60m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncPaused", alertstate="firing", severity="warning", job="negsync", namespace="shop", service="web"}
            value: 1

  - name: NegsyncNoHealthyEndpoint
    interval: 1m
    input_series:
      # The leader changes during the outage.
      - series: negsync_serving{job="negsync", instance="a", namespace="shop", service="web", port="80"}
        values: 1 0 stale
      - series: negsync_serving{job="negsync", instance="b", namespace="shop", service="web", port="80"}
        values: _ _ 0 0 1
      - series: negsync_serving{job="negsync", instance="b", namespace="shop", service="web", port="443"}
        values: 1x4
      # It is scaled to zero.
      - series: negsync_serving{job="negsync", instance="b", namespace="shop", service="idle", port="80"}
        values: 0x4
      - series: negsync_endpoints{job="negsync", instance="b", namespace="shop", service="idle", port="80", zone="z1", state="attached"}
        values: 0x4
    alert_rule_test:
      - {alertname: NegsyncNoHealthyEndpoint, eval_time: 1m}
      - {alertname: NegsyncNoHealthyEndpoint, eval_time: 4m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncNoHealthyEndpoint", alertstate="firing"}
        eval_time: 2m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncNoHealthyEndpoint", alertstate="firing", severity="critical", job="negsync", namespace="shop", service="web", port="80"}
            value: 1

  - name: NegsyncNoEndpoints
    interval: 1m
    input_series:
      # Only the former leader ever saw its endpoints.
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="80", zone="z1", state="attached"}
        values: 2 2 stale
      - series: negsync_endpoints{job="negsync", instance="b", namespace="shop", service="web", port="80", zone="z1", state="attached"}
        values: _ _ 0 0 0 1
      - series: negsync_endpoints{job="negsync", instance="b", namespace="shop", service="web", port="80", zone="z1", state="detaching"}
        values: _ _ 2 2 2 0
      # It moves to another zone.
      - series: negsync_endpoints{job="shard-2", instance="c", namespace="pay", service="moves", port="80", zone="z1", state="attached"}
        values: 1 0x4
      - series: negsync_endpoints{job="shard-2", instance="c", namespace="pay", service="moves", port="80", zone="z2", state="attached"}
        values: 0 1x4
      - series: negsync_endpoints{job="shard-2", instance="c", namespace="pay", service="new", port="80", zone="z1", state="attached"}
        values: 0x5
      - series: negsync_endpoints{job="shard-2", instance="c", namespace="pay", service="deleted", port="80", zone="z1", state="attached"}
        values: 3 stale
    alert_rule_test:
      - {alertname: NegsyncNoEndpoints, eval_time: 2m}
      - {alertname: NegsyncNoEndpoints, eval_time: 5m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncNoEndpoints", alertstate="firing"}
        eval_time: 3m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncNoEndpoints", alertstate="firing", severity="critical", job="negsync", namespace="shop", service="web", port="80"}
            value: 1

  - name: NegsyncEmptyPort
    interval: 1m
    input_series:
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="80", zone="z1", state="attached"}
        values: 0x15 1
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="80", zone="z2", state="attached"}
        values: 0x16
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="one-zone", port="80", zone="z1", state="attached"}
        values: 0x16
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="one-zone", port="80", zone="z2", state="attached"}
        values: 2x16
      # NegsyncNoEndpoints fires for this one.
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="lost", port="80", zone="z1", state="attached"}
        values: 2 0x15
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="new", port="80", zone="z1", state="attached"}
        values: 0 0 0 3x13
    alert_rule_test:
      - {alertname: NegsyncEmptyPort, eval_time: 14m}
      - {alertname: NegsyncEmptyPort, eval_time: 16m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncEmptyPort", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncEmptyPort", alertstate="firing", severity="warning", job="negsync", namespace="shop", service="web", port="80"}
            value: 1

  - name: NegsyncNoLeader
    interval: 1m
    input_series:
      # A rollout, with a short gap. The old replica had a label that the new one lacks.
      - series: leader_election_master_status{job="negsync", instance="a", node="n1", name="one"}
        values: 1 stale
      - series: negsync_operations_in_flight{job="negsync", instance="a", node="n1"}
        values: 0 stale
      - series: leader_election_master_status{job="negsync", instance="b", name="one"}
        values: 0 0 1x8
      - series: negsync_operations_in_flight{job="negsync", instance="b"}
        values: 0x10
      # A second shard in the same job, which only stands by.
      - series: leader_election_master_status{job="negsync", instance="c", name="two"}
        values: 1 0x9
      - series: negsync_operations_in_flight{job="negsync", instance="c"}
        values: 0x10
      # A reflector whose replicas have all gone.
      - series: leader_election_master_status{job="reflect", instance="r", name="negsync-reflect"}
        values: 1 stale
      - series: negsync_operations_in_flight{job="reflect", instance="r"}
        values: 0 stale
      - series: leader_election_master_status{job="kube-scheduler", instance="k", name="kube-scheduler"}
        values: 0x10
    alert_rule_test:
      - {alertname: NegsyncNoLeader, eval_time: 2m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncNoLeader", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncNoLeader", alertstate="firing", severity="critical", job="negsync", name="two"}
            value: 1
          - labels: ALERTS{alertname="NegsyncNoLeader", alertstate="firing", severity="critical", job="reflect", name="negsync-reflect"}
            value: 1

  - name: NegsyncStaleWatch
    interval: 1m
    input_series:
      - series: negsync_watch_age_seconds{job="negsync", instance="a", resource="services"}
        values: 44 14 29 44 14 29 44
      - series: negsync_watch_age_seconds{job="negsync", instance="b", resource="services"}
        values: 10+60x5 3
    alert_rule_test:
      - {alertname: NegsyncStaleWatch, eval_time: 3m}
      - {alertname: NegsyncStaleWatch, eval_time: 6m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncStaleWatch", alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncStaleWatch", alertstate="firing", severity="warning", job="negsync", instance="b", resource="services"}
            value: 1

  - name: NegsyncDriftChecksStalled
    interval: 1m
    input_series:
      - series: negsync_drift_check_age_seconds{job="negsync", instance="a", project="p1", zone="z1"}
        values: 10+60x5 3
      - series: negsync_drift_check_age_seconds{job="negsync", instance="a", project="p2", zone="z1"}
        values: 10 20 5 15 0 10 20
    alert_rule_test:
      - {alertname: NegsyncDriftChecksStalled, eval_time: 4m}
      - {alertname: NegsyncDriftChecksStalled, eval_time: 6m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncDriftChecksStalled", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncDriftChecksStalled", alertstate="firing", severity="warning", job="negsync", project="p1", zone="z1"}
            value: 1

  - name: NegsyncClassDown
    interval: 1m
    input_series:
      - series: negsync_class_up{job="negsync", instance="a", class="payments", project="p1"}
        values: 1 0x6 1
      - series: negsync_class_up{job="negsync", instance="a", class="brief", project="p2"}
        values: 1 0 0 1 0 0 0 1 1
      - series: negsync_class_up{job="negsync", instance="a", project="top"}
        values: 0x8
    alert_rule_test:
      - {alertname: NegsyncClassDown, eval_time: 5m}
      - {alertname: NegsyncClassDown, eval_time: 8m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncClassDown", alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncClassDown", alertstate="firing", severity="warning", job="negsync", class="payments", project="p1"}
            value: 1

  - name: NegsyncDenied
    interval: 1m
    input_series:
      # Retries are jittered, so some minutes have none.
      - series: negsync_compute_requests_total{job="negsync", instance="a", method="attach", result="denied"}
        values: 0 1 2 2 3 4 4 5x8
      - series: negsync_compute_requests_total{job="negsync", instance="b", method="attach", result="denied"}
        values: 0x15
      # The role cannot read operations.
      - series: negsync_compute_requests_total{job="negsync", instance="a", method="wait", result="denied"}
        values: 0+1x15
      # Denied once.
      - series: negsync_compute_requests_total{job="shard-2", instance="c", method="list", result="denied"}
        values: 0 1x14
      - series: negsync_compute_requests_total{job="shard-2", instance="c", method="list", result="ok"}
        values: 0+5x15
    alert_rule_test:
      - {alertname: NegsyncDenied, eval_time: 5m}
      - {alertname: NegsyncDenied, eval_time: 12m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncDenied", alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncDenied", alertstate="firing", severity="warning", job="negsync", method="attach"}
            value: 1

  - name: NegsyncThrottled
    interval: 1m
    input_series:
      - series: negsync_throttled_seconds_total{job="negsync", instance="a", kind="write", cause="cloud"}
        values: 0+30x15 450x6
      - series: negsync_throttled_seconds_total{job="negsync", instance="b", kind="write", cause="cloud"}
        values: 0x22
      # One burst, at start-up.
      - series: negsync_throttled_seconds_total{job="shard-2", instance="c", kind="read", cause="budget"}
        values: 0 55 110x20
    alert_rule_test:
      - {alertname: NegsyncThrottled, eval_time: 10m}
      - {alertname: NegsyncThrottled, eval_time: 21m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncThrottled", alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncThrottled", alertstate="firing", severity="warning", job="negsync", kind="write", cause="cloud"}
            value: 1

  - name: NegsyncSchedulerWaitingLong
    interval: 1m
    input_series:
      # Half of the writes wait long, for 15 minutes.
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="write", le="5.0"}
        values: 0+50x15 850+100x6
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="write", le="30.0"}
        values: 0+100x22
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="write", le="+Inf"}
        values: 0+100x22
      # A few reads do.
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="read", le="5.0"}
        values: 0+95x22
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="read", le="30.0"}
        values: 0+100x22
      - series: negsync_scheduler_wait_seconds_bucket{job="negsync", instance="a", kind="read", le="+Inf"}
        values: 0+100x22
    alert_rule_test:
      - {alertname: NegsyncSchedulerWaitingLong, eval_time: 10m}
      - {alertname: NegsyncSchedulerWaitingLong, eval_time: 21m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncSchedulerWaitingLong", alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncSchedulerWaitingLong", alertstate="firing", severity="warning", job="negsync", kind="write"}
            value: 1

  - name: NegsyncEndpointsRefused
    interval: 1m
    input_series:
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="80", zone="z1", state="refused"}
        values: 1x5 0
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="80", zone="z2", state="refused"}
        values: 0x6
      - series: negsync_endpoints{job="negsync", instance="a", namespace="shop", service="web", port="443", zone="z1", state="attached"}
        values: 5x6
    alert_rule_test:
      - {alertname: NegsyncEndpointsRefused, eval_time: 4m}
      - {alertname: NegsyncEndpointsRefused, eval_time: 6m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncEndpointsRefused", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncEndpointsRefused", alertstate="firing", severity="warning", job="negsync", namespace="shop", service="web", port="80"}
            value: 1

  - name: NegsyncGateWaitingLong
    interval: 1m
    input_series:
      - series: negsync_gate_longest_wait_seconds{job="negsync", instance="a", namespace="shop"}
        values: 0+60x11 stale
      - series: negsync_gate_longest_wait_seconds{job="negsync", instance="a", namespace="pay"}
        values: 45x12
    alert_rule_test:
      - {alertname: NegsyncGateWaitingLong, eval_time: 10m}
      - {alertname: NegsyncGateWaitingLong, eval_time: 12m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncGateWaitingLong", alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncGateWaitingLong", alertstate="firing", severity="warning", job="negsync", namespace="shop"}
            value: 1

  - name: NegsyncWebhookNotCalled
    interval: 1m
    input_series:
      - series: negsync_webhook_requests_total{job="negsync", instance="a", resource="pods"}
        values: 0x30 1x10
      - series: negsync_webhook_requests_total{job="negsync", instance="a", resource="services"}
        values: 0+1x40
      - series: negsync_programming_seconds_count{job="negsync", instance="a", operation="attach"}
        values: 0x4 1x36
      # The standby got the request, and the leader attached the pod.
      - series: negsync_webhook_requests_total{job="reached", instance="b", resource="pods"}
        values: 0x40
      - series: negsync_webhook_requests_total{job="reached", instance="c", resource="pods"}
        values: 0x3 1x37
      - series: negsync_programming_seconds_count{job="reached", instance="b", operation="attach"}
        values: 0x4 1x36
      - series: negsync_webhook_requests_total{job="quiet", instance="d", resource="pods"}
        values: 0x40
      - series: negsync_programming_seconds_count{job="quiet", instance="d", operation="attach"}
        values: 7x40
      - series: negsync_programming_seconds_count{job="no-webhook", instance="e", operation="attach"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: NegsyncWebhookNotCalled, eval_time: 19m}
      - {alertname: NegsyncWebhookNotCalled, eval_time: 32m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncWebhookNotCalled", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncWebhookNotCalled", alertstate="firing", severity="warning", job="negsync"}
            value: 1

  - name: NegsyncOrphans
    interval: 1m
    input_series:
      - series: negsync_orphan_negs{job="negsync", instance="a"}
        values: 2x60 0
      # Swept after the grace period.
      - series: negsync_orphan_negs{job="shard-2", instance="c"}
        values: 2x10 0x50
    alert_rule_test:
      - {alertname: NegsyncOrphans, eval_time: 59m}
      - {alertname: NegsyncOrphans, eval_time: 61m}
    promql_expr_test:
      - expr: ALERTS{alertname="NegsyncOrphans", alertstate="firing"}
        eval_time: 60m
        exp_samples:
          - labels: ALERTS{alertname="NegsyncOrphans", alertstate="firing", severity="info", job="negsync"}
            value: 1
