{{- $pod := include "headrace.resolve" (list $ "router" "router" .Values.router) | fromJson }}
{{- $_ := set $pod "args" (list "router") }}
{{- include "headrace.workload" (list $ $pod) }}
