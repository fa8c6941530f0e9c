{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "telemat.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A pod whose GPU is broken must not hold up the draining of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "telemat.selector" . | nindent 6 }}
{{- end }}
