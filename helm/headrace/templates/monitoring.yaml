{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "headrace.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics are wanted most.
  publishNotReadyAddresses: true
  selector:
    {{- include "headrace.releaseSelector" $ | nindent 4 }}
  ports:
    - {name: health, port: {{ int $.Values.healthPort }}, targetPort: health, appProtocol: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "headrace.metadata" (list $ "metrics") | nindent 2 }}
    {{- include "headrace.textMap" .labels | indent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "headrace.selector" (list $ "metrics") | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    - {port: health, path: /metrics, interval: {{ toJson .interval }}}
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "headrace.metadata" (list $ "alerts") | nindent 2 }}
    {{- include "headrace.textMap" .labels | indent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | required "The chart lacks files/alerts.yaml." | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "headrace.metadata" (list $ "dashboard") | nindent 2 }}
    {{- include "headrace.textMap" .labels | indent 4 }}
data:
  headrace.json: {{ $.Files.Get "files/dashboard.json" | required "The chart lacks files/dashboard.json." | toJson }}
{{- end }}
{{- end }}
