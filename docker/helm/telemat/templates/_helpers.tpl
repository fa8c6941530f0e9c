{{/* Kubernetes adds 11 characters to a StatefulSet's name, in a label of at most 63. */}}
{{- define "telemat.name" -}}
{{- $name := contains "telemat" .Release.Name | ternary .Release.Name (print .Release.Name "-telemat") }}
{{- if or (gt (len $name) 52) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) }}
{{- print "telemat-" (sha256sum .Release.Name | trunc 12) }}
{{- else }}
{{- $name }}
{{- end }}
{{- end }}

{{- define "telemat.host" -}}
{{ include "telemat.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* These go in fields that cannot change, so they hold no version. */}}
{{- define "telemat.selector" -}}
app.kubernetes.io/name: telemat
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "telemat.labels" -}}
{{ include "telemat.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "telemat.metadata" -}}
name: {{ include "telemat.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "telemat.labels" . | nindent 2 }}
{{- end }}

{{/* Helm reads numbers as floats, and would print a large one with an exponent. */}}
{{- define "telemat.text" -}}
{{- if kindIs "float64" . }}{{ int64 . }}{{ else if not (kindIs "invalid" .) }}{{ . }}{{ end }}
{{- end }}

{{- define "telemat.image" -}}
{{- $target := int .Values.gpu.count | empty | ternary "cpu" "cuda" }}
{{- $tag := include "telemat.text" .Values.image.tag | default (print .Chart.AppVersion "-" $target) }}
{{- .Values.image.repository }}:{{ $tag }}
{{- end }}

{{/* The secrets to mount, by their folder in /etc/telemat. */}}
{{- define "telemat.secrets" -}}
{{- with .Values.auth.tokensSecret }}
tokens: {name: {{ quote . }}, keys: [tokens.json]}
{{- end }}
{{- with .Values.tls.secret }}
tls: {name: {{ quote . }}, keys: [tls.crt, tls.key]}
{{- end }}
{{- with .Values.tls.clientCaSecret }}
client-ca: {name: {{ quote . }}, keys: [ca.crt]}
{{- end }}
{{- end }}

{{/* The flags that follow from the values. An empty one overrides the image's. */}}
{{- define "telemat.flags" -}}
{{- with .Values }}
listen: {{ print .listenHost ":50051" | quote }}
http: {{ print .listenHost ":8080" | quote }}
allow-anonymous: {{ .auth.allowAnonymous }}
tokens: {{ if .auth.tokensSecret }}/etc/telemat/tokens/tokens.json{{ end }}
tls-cert: {{ if .tls.secret }}/etc/telemat/tls/tls.crt{{ end }}
tls-key: {{ if .tls.secret }}/etc/telemat/tls/tls.key{{ end }}
tls-client-ca: {{ if .tls.clientCaSecret }}/etc/telemat/client-ca/ca.crt{{ end }}
data-dir: {{ if .persistence.enabled }}/var/lib/telemat/tensors{{ end }}
kernel-cache: /var/{{ .persistence.enabled | ternary "lib" "cache" }}/telemat/kernels
local-socket: {{ .sharedMemory.hostPath | default "off" | quote }}
max-shared-memory: {{ quote .sharedMemory.limit }}
drain-timeout: {{ int .timeouts.drainSeconds }}s
hang-timeout: {{ int .timeouts.hangSeconds }}s
{{- end }}
{{- end }}

{{- define "telemat.env" -}}
{{- $flags := include "telemat.flags" . | fromYaml }}
{{- range $name, $value := .Values.flags }}
{{- if hasKey $flags $name }}
{{- fail (printf "flags.%s follows from other values; see values.yaml" $name) }}
{{- end }}
{{- $_ := set $flags $name $value }}
{{- end }}
{{- if not $flags.devices }}
{{- $_ := set $flags "devices" (int .Values.gpu.count | empty | ternary "cpu" "cuda") }}
{{- end }}
{{- range $name, $value := $flags }}
- name: TELEMAT_{{ upper $name | replace "-" "_" }}
  value: {{ include "telemat.text" $value | quote }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* gRPC probes cannot speak TLS. These routes need no token or certificate. */}}
{{- define "telemat.probe" -}}
httpGet:
  path: {{ .path }}
  port: http
  scheme: {{ if .tls.secret }}HTTPS{{ else }}HTTP{{ end }}
periodSeconds: 5
timeoutSeconds: 4
failureThreshold: {{ div (add .seconds 4) 5 }}
{{- end }}
