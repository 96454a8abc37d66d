{{/* Short enough for every suffix to fit in 63 characters. */}}
{{- define "headrace.name" -}}
{{- $name := ternary .Release.Name (printf "%s-headrace" .Release.Name) (contains "headrace" .Release.Name) -}}
{{- /* A Service's name must begin with a letter. */ -}}
{{- $name = regexReplaceAll "^([0-9])" $name "r${1}" -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimAll "-" -}}
{{- end -}}

{{- define "headrace.releaseSelector" -}}
app.kubernetes.io/name: headrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ COMPONENT), as do the next two. */}}
{{- define "headrace.selector" -}}
{{ include "headrace.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end -}}

{{- define "headrace.labels" -}}
{{- $ := first . -}}
{{ include "headrace.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* It ends with the labels, so that a caller can add more. */}}
{{- define "headrace.metadata" -}}
{{- $ := first . -}}
name: {{ printf "%s-%s" (include "headrace.name" $) (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "headrace.labels" . | nindent 2 }}
{{- end -}}

{{/* A map as lines of YAML in which every key and value stays text. */}}
{{- define "headrace.textMap" -}}
{{- range $key, $value := . }}
{{ toJson $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
{{- end }}
{{- end -}}

{{/* Text for `args` or `env`, where Kubernetes would expand $(NAME). */}}
{{- define "headrace.literal" -}}
{{- replace "$" "$$" . | toJson -}}
{{- end -}}
