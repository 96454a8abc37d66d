{{- $scaler := .Values.autoscaler }}
{{- range $pool := .Values.workers }}
{{- with $pool.autoscaling }}
{{- $metadata := include "headrace.metadata" (list $ (print "worker-" $pool.name)) }}
{{- $target := dict "apiVersion" "apps/v1" "kind" "Deployment" "name" (fromYaml $metadata).name }}
{{- $behavior := dict "scaleDown" (dict "stabilizationWindowSeconds" $scaler.scaleDownAfterSeconds) }}
{{- $backlog := dig "backlogPerReplica" 100 . | int | toString }}
---
{{- if eq $scaler.kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  minReplicaCount: {{ dig "minReplicas" 1 . | int }}
  maxReplicaCount: {{ int .maxReplicas }}
  cooldownPeriod: {{ int $scaler.scaleDownAfterSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $behavior }}
  triggers:
    {{- range $pool.queues }}
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ toJson $scaler.prometheusUrl }}
        query: {{ printf "max(headrace_queue_backlog{namespace=%q,domain=%q,queue=%q})" $.Release.Namespace $.Values.domain . | toJson }}
        threshold: {{ quote $backlog }}
        # A metric that is missing must not pass for an empty queue.
        ignoreNullValues: "false"
      {{- with $scaler.authenticationRef }}
        authModes: {{ toJson $scaler.authModes }}
      authenticationRef:
        name: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  minReplicas: {{ dig "minReplicas" 1 . | int }}
  maxReplicas: {{ int .maxReplicas }}
  behavior: {{ toJson $behavior }}
  metrics:
    {{- range $pool.queues }}
    - type: External
      external:
        metric:
          name: headrace_queue_backlog
          selector:
            matchLabels: {{ dict "domain" $.Values.domain "queue" . | toJson }}
        target: {type: AverageValue, averageValue: {{ quote $backlog }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
