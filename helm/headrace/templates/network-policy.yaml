{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "headrace.metadata" (list $ "network") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "headrace.releaseSelector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone, so each begins with this release's own pods.
  ingress:
    {{- $own := dict "podSelector" (dict "matchLabels" (include "headrace.releaseSelector" $ | fromYaml)) }}
    - ports: [{port: health}]
      from: {{ prepend (.metricsFrom | default list) $own | toJson }}
    - ports: [{port: api}]
      from: {{ prepend (.apiFrom | default list) $own | toJson }}
  egress:
    {{- if .egress }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{{ toJson $own }}]
    {{- range .egress }}
    - {{ toJson . }}
    {{- end }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
{{- end }}
