{{- $pod := include "headrace.resolve" (list $ "decider" "decider" .Values.decider) | fromJson }}
{{- $_ := set $pod "args" (list "decider" $pod.app "--data=/var/lib/headrace") }}
{{- include "headrace.workload" (list $ $pod) }}
