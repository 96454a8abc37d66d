# Prometheus rules for any number of domains. docs/observability.md says what to do about each.
groups:
  - name: headrace
    rules:
      - alert: HeadraceServiceDown
        expr: max by (domain, role) (headrace_service_instances) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.domain }} has no {{ $labels.role }}."
      - alert: HeadraceRouterSilent
        expr: >-
          count by (domain) (max_over_time(headrace_ready[1h]))
          unless count by (domain) (headrace_service_lag)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No router of {{ $labels.domain }} reports: none runs, or Kafka is unreachable."
      - alert: HeadraceNotReady
        expr: min by (domain, role) (headrace_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.role }} of {{ $labels.domain }} has not been ready for 15 minutes."
      - alert: HeadraceServiceLagging
        expr: max by (domain, role) (headrace_service_lag) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} of {{ $labels.domain }} is {{ $value }} records behind."
      - alert: HeadraceInboxHeldBack
        expr: max by (domain) (headrace_inbox_held_back) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An open transaction holds back {{ $value }} commands of {{ $labels.domain }}."
      - alert: HeadraceQueueUnserved
        expr: >-
          max by (domain, queue) (headrace_queue_backlog) > 0
          and max by (domain, queue) (headrace_queue_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The queue {{ $labels.queue }} of {{ $labels.domain }} has tasks and no worker."
      - alert: HeadraceQueueSlow
        expr: >-
          max by (domain, queue) (headrace_queue_oldest_task_seconds) > 300
          and max by (domain, queue) (headrace_queue_workers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tasks on {{ $labels.queue }} of {{ $labels.domain }} wait over 5 minutes."
      - alert: HeadraceRunsStalled
        expr: sum by (domain, workflow) (headrace_runs_stalled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs of {{ $labels.workflow }} in {{ $labels.domain }} are stalled."
      - alert: HeadraceRunsFailing
        expr: >-
          sum by (domain, workflow) (rate(headrace_runs_closed_total{status=~"failed|timed_out"}[10m]))
          / sum by (domain, workflow) (rate(headrace_runs_closed_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the runs of {{ $labels.workflow }} in {{ $labels.domain }} fail."
      - alert: HeadraceDeadLetters
        expr: sum by (domain) (increase(headrace_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.domain }} rejected commands in the last 15 minutes."
      - alert: HeadraceTakeoversRepeating
        expr: sum by (domain) (increase(headrace_takeovers_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Partitions of {{ $labels.domain }} have kept changing hands for 30 minutes."
