{{- $pod := include "headrace.resolve" (list $ "test" "test" .Values.test) | fromJson }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "headrace.metadata" (list $ "test") | nindent 2 }}
    {{- include "headrace.textMap" $pod.labels | indent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- include "headrace.textMap" $pod.annotations | indent 4 }}
spec:
  restartPolicy: Never
  {{- include "headrace.podSpec" (list $ $pod) | nindent 2 }}
  {{- if .Values.api.token }}
  # Not a second container, for which `helm test --logs` would not know whose log to show.
  initContainers:
    - name: api
      {{- include "headrace.container" (list $ (set $pod "args" (list "list" "--limit=1"))) | nindent 6 }}
  {{- end }}
  containers:
    - name: doctor
      {{- include "headrace.container" (list $ (set $pod "args" (list "doctor" $pod.app))) | nindent 6 }}
