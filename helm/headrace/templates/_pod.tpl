{{/* Both take (list $ POD), where POD comes from headrace.resolve. */}}

{{/* All of a pod's spec but its containers. */}}
{{- define "headrace.podSpec" -}}
{{- $ := first . -}}
{{- $pod := last . -}}
# A Service whose name begins with "headrace" would otherwise set variables that look like settings.
enableServiceLinks: false
automountServiceAccountToken: {{ $pod.automountServiceAccountToken | default false }}
terminationGracePeriodSeconds: {{ int $pod.terminationGracePeriodSeconds }}
securityContext: {{ toJson $pod.podSecurityContext }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $pod $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $pod.topologySpreadConstraints }}
{{- $own := dict "matchLabels" (include "headrace.selector" (list $ $pod.component) | fromYaml) }}
topologySpreadConstraints:
  {{- range . }}
  - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $own) | toJson }}
  {{- end }}
{{- end }}
{{- with $pod.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  - name: data
    {{- with $pod.existingClaim }}
    persistentVolumeClaim:
      claimName: {{ toJson . }}
    {{- else }}
    emptyDir: {}
    {{- end }}
  {{- with $pod.kafka.secretFiles }}
  - name: kafka
    projected:
      defaultMode: 288  # 0440
      sources:
        {{- range $property, $secret := . }}
        - secret:
            name: {{ toJson $secret.name }}
            items:
              - key: {{ toJson $secret.key }}
                path: {{ toJson $property }}
        {{- end }}
  {{- end }}
  {{- range $pod.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* All of a container but its name, ports and probes. POD also has `args`. */}}
{{- define "headrace.container" -}}
{{- $ := first . -}}
{{- $pod := last . -}}
{{- $image := $pod.image.repository -}}
{{- with $pod.image.tag }}{{ $image = print $image ":" . }}{{ end -}}
{{- with $pod.image.digest }}{{ $image = print $image "@" . }}{{ end -}}
image: {{ toJson $image }}
imagePullPolicy: {{ $pod.image.pullPolicy }}
command: [headrace]
args:
  {{- range $pod.args }}
  - {{ include "headrace.literal" . }}
  {{- end }}
{{- with $pod.configMap }}
envFrom:
  - configMapRef:
      name: {{ toJson . }}
{{- end }}
{{- if or $pod.secretEnv (not $pod.configMap) }}
env:
  {{- if not $pod.configMap }}
  {{- range $name, $text := include "headrace.textMap" $pod.env | fromYaml }}
  - name: {{ toJson $name }}
    value: {{ include "headrace.literal" $text }}
  {{- end }}
  {{- end }}
  {{- range $name, $secret := $pod.secretEnv }}
  - name: {{ toJson $name }}
    valueFrom:
      secretKeyRef: {{ toJson $secret }}
  {{- end }}
{{- end }}
securityContext: {{ toJson $pod.securityContext }}
resources: {{ $pod.resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: data, mountPath: /var/lib/headrace}
  {{- if $pod.kafka.secretFiles }}
  - {name: kafka, mountPath: /etc/headrace/kafka, readOnly: true}
  {{- end }}
  {{- range $pod.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}
