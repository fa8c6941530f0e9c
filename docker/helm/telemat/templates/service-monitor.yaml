{{- $monitor := .Values.serviceMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "telemat.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "telemat.labels" . | fromYaml) $monitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "telemat.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $monitor.interval }}
      {{- with $monitor.tokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ $monitor.serverName | default (include "telemat.host" .) | quote }}
        {{- with $monitor.caSecret }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
        {{- end }}
        {{- with $monitor.clientCertSecret }}
        cert:
          secret: {name: {{ quote . }}, key: tls.crt}
        keySecret: {name: {{ quote . }}, key: tls.key}
        {{- end }}
      {{- end }}
{{- end }}
