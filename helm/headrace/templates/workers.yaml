{{- range .Values.workers }}
{{- $pod := include "headrace.resolve" (list $ "worker" (print "worker-" .name) .) | fromJson }}
{{- $args := list "worker" $pod.app }}
{{- range .queues }}
{{- $args = append $args (print "--queue=" .) }}
{{- end }}
{{- with .concurrency }}
{{- $args = append $args (print "--concurrency=" (int .)) }}
{{- end }}
{{- $_ := set $pod "args" $args }}
{{- include "headrace.workload" (list $ $pod) }}
{{- end }}
