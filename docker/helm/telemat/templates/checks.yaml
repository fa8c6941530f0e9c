{{- /* Refuses values with which the servers could not start, or not be scraped. */ -}}
{{- with .Values }}
{{- if not .image.repository }}
{{- fail "set image.repository to where you pushed the image" }}
{{- end }}
{{- if not (or .auth.tokensSecret .tls.clientCaSecret .auth.allowAnonymous) }}
{{- fail "say who may call: set auth.tokensSecret or tls.clientCaSecret, or auth.allowAnonymous=true if every pod in the cluster is trusted" }}
{{- end }}
{{- if and .tls.clientCaSecret (not .tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}
{{- if and .persistence.existingClaim (not .persistence.enabled) }}
{{- fail "persistence.existingClaim needs persistence.enabled=true" }}
{{- end }}
{{- if and .persistence.existingClaim (gt (int .replicas) 1) }}
{{- fail "persistence.existingClaim allows one replica, since servers cannot share a data folder" }}
{{- end }}
{{- if .serviceMonitor.enabled }}
{{- if and .serviceMonitor.tokenSecret (not .auth.tokensSecret) }}
{{- fail "serviceMonitor.tokenSecret needs auth.tokensSecret, since a server without tokens refuses one" }}
{{- end }}
{{- if and .serviceMonitor.clientCertSecret (not .tls.clientCaSecret) }}
{{- fail "serviceMonitor.clientCertSecret needs tls.clientCaSecret" }}
{{- end }}
{{- if and (or .auth.tokensSecret .tls.clientCaSecret) (not (or .serviceMonitor.tokenSecret .serviceMonitor.clientCertSecret)) }}
{{- fail "Prometheus must be an admin: set serviceMonitor.tokenSecret or serviceMonitor.clientCertSecret" }}
{{- end }}
{{- end }}
{{- end }}
