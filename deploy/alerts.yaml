# Example Prometheus rules. With the Prometheus operator, use them as the spec of a PrometheusRule.
groups:
  - name: pinfold
    rules:
      - alert: PinfoldNotEnforcing
        expr: pinfold_nri_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New containers on {{ $labels.instance }} can run on claimed CPUs.
          description: The agent has no NRI connection. Its /readyz says why.
      - alert: PinfoldClaimNotEnforced
        expr: pinfold_claims_not_enforced > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A claim on {{ $labels.instance }} does not have what it was granted.
          description: Its Ready condition and its events say why.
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
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(pinfold_nri_hook_duration_seconds_bucket[10m]))) > 0.5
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
