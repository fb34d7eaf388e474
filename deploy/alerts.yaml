# Example Prometheus rules. With the Prometheus operator, use them as the spec of a PrometheusRule.
# They expect "pinfold" in the job's name, and the labels `node` and container="agent", as the chart's PodMonitor gives.
# Metrics that begin with kube_ are those of kube-state-metrics.
groups:
  - name: pinfold
    rules:
      - record: pinfold:agent_up
        expr: max by (node) (up{job=~".*pinfold.*", container="agent"})
      # Cordoned and not ready: somebody has shut it down on purpose.
      - record: pinfold:node_shut_down
        expr: |
          max by (node) (kube_node_spec_unschedulable) == 1
          and max by (node) (kube_node_status_condition{condition="Ready", status="true"}) == 0
      - alert: PinfoldAgentDown
        expr: pinfold:agent_up == 0 unless on (node) pinfold:node_shut_down
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer, so containers with a claim cannot start there.
          description: The standby keeps other containers off claimed CPUs. Look at the agent's pod and its log.
      # The last clause leaves out a node that the DaemonSets no longer select.
      - alert: PinfoldAgentMissing
        expr: |
          (max_over_time(pinfold:agent_up[1d]) unless on (node) pinfold:agent_up unless on (node) pinfold:node_shut_down)
          and on (node) kube_node_info
          and on () (
            sum(max by (namespace, daemonset) (
              kube_daemonset_status_desired_number_scheduled{daemonset=~".*pinfold.*", daemonset!~".*-standby(-plugin)?"}
            )) > (count(pinfold:agent_up) or vector(0))
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent's pod on {{ $labels.node }} has gone, so containers with a claim cannot start there.
          description: The events of its DaemonSet, or of a pending pod, say why no other has come.
      - alert: PinfoldNoAgents
        expr: absent(pinfold_nri_connected)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No agent of Pinfold reports.
          description: Either none runs, and no container with a claim can start, or Prometheus does not scrape them.
      - alert: PinfoldNotEnforcing
        expr: pinfold_nri_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.instance }} has no NRI connection, so containers with a claim cannot start.
          description: Its /readyz says why. Others stay off claimed CPUs as long as the standby is connected.
      - alert: PinfoldClaimNotEnforced
        expr: pinfold_claims_not_enforced > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A claim on {{ $labels.instance }} does not have what it was granted.
          description: Its Ready condition and its events say why.
      - alert: PinfoldStandbyMissing
        expr: |
          max by (namespace, daemonset) (kube_daemonset_status_number_unavailable{daemonset=~".*pinfold.*-standby(-plugin)?"})
          > scalar(count(pinfold:node_shut_down) or vector(0))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some nodes have no ready pod of {{ $labels.daemonset }}.
          description: Should the agent stop there, new containers can run on claimed CPUs. Look at the DaemonSet's pods.
      # A node counts as updated once its old pod has gone.
      - alert: PinfoldRolloutStuck
        expr: |
          max by (namespace, daemonset) (
            kube_daemonset_status_desired_number_scheduled{daemonset=~".*pinfold.*"}
            - kube_daemonset_status_updated_number_scheduled
            and changes(kube_daemonset_status_updated_number_scheduled{daemonset=~".*pinfold.*"}[10m]) == 0
          ) > scalar(count(pinfold:node_shut_down) or vector(0))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.daemonset }} has stopped.
          description: The old pods go on serving. The node's event RolloutFailed, or the new pod, says why.
      - alert: PinfoldSettingsRefused
        expr: pinfold_settings_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} has refused its settings, and serves with the last good ones.
          description: Its /readyz says why. Correct the chart's values, or roll the release back.
      - alert: PinfoldNotServingClaims
        expr: pinfold_kubelet_registered == 0 or pinfold_slices_published == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods with CPU claims cannot start on {{ $labels.instance }}.
          description: The agent's /readyz says why.
      - alert: PinfoldPoolBelowRequests
        expr: pinfold_pool_shortfall > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods without a claim on {{ $labels.instance }} have less {{ $labels.resource }} than they request.
          description: Move some of them, or give back what is drained. `pinfold doctor` has the figures.
      - alert: PinfoldWithheldNotHeld
        expr: pinfold_controller_unheld > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduler can sell {{ $labels.resource }} on {{ $labels.node_name }} that no pod can have.
          description: No placeholder pod holds it. The node's event PlaceholderFailed says why.
      - alert: PinfoldPrepareFailing
        expr: increase(pinfold_prepare_claims_total{result="error"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A claim keeps failing on {{ $labels.instance }}.
          description: The cause is in the pod's events and in the agent's log.
      - alert: PinfoldLoopFailing
        expr: increase(pinfold_loop_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The loop {{ $labels.loop }} keeps failing on {{ $labels.instance }}.
          description: Its work is not done. The log entry "a loop failed" says why.
      - alert: PinfoldSlowHooks
        expr: histogram_quantile(0.99, sum by (node, instance, le) (rate(pinfold_nri_hook_duration_seconds_bucket[10m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} answers the runtime slowly.
          description: At 2 s it is disconnected. Remove its CPU limit, or give the shared pool more CPUs.
      - alert: PinfoldCpusetsOverwritten
        expr: increase(pinfold_repairs_total{found_by="audit"}[15m]) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something else keeps writing cpusets on {{ $labels.instance }}.
          description: Look for the kubelet's static CPU policy, or another NRI plugin.
