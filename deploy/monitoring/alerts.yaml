# Prometheus alerts for negsync. docs/runbook.md has an entry for each, under its name. To make each
# `runbook_url` a link, replace that path with the URL of your copy. The chart's `monitoring.runbookUrl` does so.
#
# Scrape with `honor_labels: true`, or a Service's `namespace` and `service` labels are replaced by the
# scrape target's. Give each Deployment (a shard, or a reflector) a `job` of its own.
#
# `without (instance, pod)` makes an alert the same one whichever replica leads, and keeps labels such as
# `cluster`.
groups:
  - name: negsync
    rules:
      - alert: NegsyncOutOfSync
        expr: max without (instance, pod) (negsync_out_of_sync_seconds) > 120
        labels:
          severity: critical
        annotations:
          summary: The NEGs of {{ $labels.namespace }}/{{ $labels.service }} have been out of sync for over 2 minutes
          description: Run `negsync status {{ $labels.namespace }}/{{ $labels.service }}`.
          runbook_url: docs/runbook.md#negsyncoutofsync

      # The reason may change while the trouble lasts, so it is no label of the alert.
      # `for` is far longer than a new Service normally stays Provisioning.
      - alert: NegsyncNotSynced
        expr: max without (instance, pod, reason) (negsync_service_synced{reason!="Paused"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Service {{ $labels.namespace }}/{{ $labels.service }} has not been Synced for 5 minutes
          description: Run `negsync status {{ $labels.namespace }}/{{ $labels.service }}`.
          runbook_url: docs/runbook.md#negsyncnotsynced

      - alert: NegsyncPaused
        expr: max without (instance, pod, reason) (negsync_service_synced{reason="Paused"}) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Service {{ $labels.namespace }}/{{ $labels.service }} has been paused for an hour
          description: Its NEGs do not follow its pods.
          runbook_url: docs/runbook.md#negsyncpaused

      - alert: NegsyncNoEndpoints
        expr: |
          sum without (zone) (max without (instance, pod, state) (negsync_endpoints{state="attached"})) == 0
          and
          max without (instance, pod, state, zone) (max_over_time(negsync_endpoints{state="attached"}[6h])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.namespace }}/{{ $labels.service }} had endpoints and now has none
          description: Load balancers have nowhere in this cluster to send its traffic.
          runbook_url: docs/runbook.md#negsyncnoendpoints

      # This takes the ports that NegsyncNoEndpoints leaves: those that never had endpoints, or had them long ago.
      - alert: NegsyncEmptyPort
        expr: |
          sum without (zone) (max without (instance, pod, state) (negsync_endpoints{state="attached"})) == 0
          unless
          max without (instance, pod, state, zone) (max_over_time(negsync_endpoints{state="attached"}[6h])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.namespace }}/{{ $labels.service }} is exposed and has no endpoints
          description: Load balancers have nowhere in this cluster to send its traffic.
          runbook_url: docs/runbook.md#negsyncemptyport

      # A port with no endpoint at all has the two alerts above.
      - alert: NegsyncNoHealthyEndpoint
        expr: |
          max without (instance, pod) (negsync_serving) == 0
          unless
          sum without (zone) (max without (instance, pod, state) (negsync_endpoints{state="attached"})) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Port {{ $labels.port }} of {{ $labels.namespace }}/{{ $labels.service }} has no healthy endpoint
          description: Run `negsync explain svc/{{ $labels.namespace }}/{{ $labels.service }}`.
          runbook_url: docs/runbook.md#negsyncnohealthyendpoint

      # Other controllers export leader_election_master_status too, so negsync's own series picks the targets.
      # It is looked for in the past, because replicas that have all gone export nothing. `by`, because a
      # label that an old replica alone had, such as its node, would make a group with no leader.
      - alert: NegsyncNoLeader
        expr: |
          group by (cluster, job, namespace, name) (
            last_over_time(leader_election_master_status[6h])
            and ignoring (name) last_over_time(negsync_operations_in_flight[6h])
          )
          unless
          max by (cluster, job, namespace, name) (leader_election_master_status) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.job }} holds the Lease {{ $labels.name }}
          description: Nothing that it serves follows its pods.
          runbook_url: docs/runbook.md#negsyncnoleader

      # A standby counts: it would take over with what it last saw.
      - alert: NegsyncStaleWatch
        expr: negsync_watch_age_seconds > 180
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had no answer about {{ $labels.resource }} for over 3 minutes"
          description: It does not see changes in Kubernetes.
          runbook_url: docs/runbook.md#negsyncstalewatch

      - alert: NegsyncDriftChecksStalled
        expr: max without (instance, pod) (negsync_drift_check_age_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has not listed the NEGs of {{ $labels.project }} in {{ $labels.zone }} for over 5 minutes"
          description: A NEG that someone deletes or edits there is not repaired.
          runbook_url: docs/runbook.md#negsyncdriftchecksstalled

      # The top-level settings have no class name, and the alerts before and after this one cover them.
      - alert: NegsyncClassDown
        expr: max without (instance, pod) (negsync_class_up{class=~".+"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} cannot use class {{ $labels.class }}, in project {{ $labels.project }}"
          description: The NEGs of that class may not follow their pods. Other classes are not affected.
          runbook_url: docs/runbook.md#negsyncclassdown

      # negsync works without the permissions to read operations, which the Go controller's role lacks.
      # A denied call is retried about once a minute. One denial leaves the window before `for` is over.
      - alert: NegsyncDenied
        expr: |
          sum without (instance, pod, result) (
            increase(negsync_compute_requests_total{result="denied", method!~"wait|listOperations"}[4m])
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Google Cloud keeps denying the {{ $labels.method }} calls of {{ $labels.job }}
          description: Run `negsync doctor` with the controller's credentials.
          runbook_url: docs/runbook.md#negsyncdenied

      - alert: NegsyncThrottled
        expr: max without (instance, pod) (rate(negsync_throttled_seconds_total[5m])) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Urgent {{ $labels.kind }}s of {{ $labels.job }} are held back by the {{ $labels.cause }} limit
          description: Changes reach the NEGs late.
          runbook_url: docs/runbook.md#negsyncthrottled

      - alert: NegsyncSchedulerWaitingLong
        expr: |
          histogram_quantile(0.9, sum without (instance, pod) (rate(negsync_scheduler_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A tenth of the urgent {{ $labels.kind }}s of {{ $labels.job }} wait over 5 seconds for their turn
          description: Changes reach the NEGs late.
          runbook_url: docs/runbook.md#negsyncschedulerwaitinglong

      - alert: NegsyncEndpointsRefused
        expr: sum without (zone) (max without (instance, pod, state) (negsync_endpoints{state="refused"})) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Google Cloud refuses endpoints of {{ $labels.namespace }}/{{ $labels.service }}, port {{ $labels.port }}
          description: Run `negsync status {{ $labels.namespace }}/{{ $labels.service }}`.
          runbook_url: docs/runbook.md#negsyncendpointsrefused

      - alert: NegsyncGateWaitingLong
        expr: max without (instance, pod) (negsync_gate_longest_wait_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: A pod in {{ $labels.namespace }} has waited over 10 minutes for its readiness gate
          description: Its rollout is held up. Run `negsync explain {{ $labels.namespace }}/POD`.
          runbook_url: docs/runbook.md#negsyncgatewaitinglong

      # A quiet cluster sends no request either, so attaches stand for new pods. The longer window keeps a pod
      # that was slow to start, or that turned ready again, from counting as one that skipped the webhook.
      - alert: NegsyncWebhookNotCalled
        expr: |
          sum by (cluster, job, namespace) (increase(negsync_webhook_requests_total{resource="pods"}[3h])) == 0
          and
          sum by (cluster, job, namespace) (increase(negsync_programming_seconds_count{operation="attach"}[1h])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} attaches new endpoints, but its webhook is asked about no pod"
          description: New pods may lack the readiness gate and the preStop sleep. Run `negsync doctor`.
          runbook_url: docs/runbook.md#negsyncwebhooknotcalled

      - alert: NegsyncOrphans
        expr: max without (instance, pod) (negsync_orphan_negs) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} has had NEGs that no Service wants for an hour"
          description: They count against the project's NEG quota.
          runbook_url: docs/runbook.md#negsyncorphans
