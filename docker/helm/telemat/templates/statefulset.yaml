{{- $secrets := include "telemat.secrets" . | fromYaml }}
{{- $selector := include "telemat.selector" . | fromYaml }}
{{- $gpus := int .Values.gpu.count }}
{{- $storage := .Values.persistence }}
{{- $timeouts := .Values.timeouts -}}
# A StatefulSet starts a pod only once the one of that name has gone, so an upgrade never puts two
# servers on one data folder, nor waits for a GPU that the old pod holds.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "telemat.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "telemat.name" . }}
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) $selector .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add $timeouts.drainSeconds $timeouts.hangSeconds 5 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $name := list "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $.Values $name }}
      {{- dict $name . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- $tolerations := .Values.tolerations }}
      {{- if $gpus }}
      {{- $taint := dict "key" .Values.gpu.resource "operator" "Exists" "effect" "NoSchedule" }}
      {{- $tolerations = append $tolerations $taint }}
      {{- end }}
      {{- with $tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: server
          image: {{ include "telemat.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [telemat-server{{ if and $secrets .Values.reloadSecrets }}-reloading{{ end }}]
          env:
            {{- include "telemat.env" . | trim | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          {{- $probe := dict "tls" .Values.tls "path" "/healthz" }}
          startupProbe:
            {{- include "telemat.probe" (set $probe "seconds" $timeouts.startSeconds) | nindent 12 }}
          # After a fault the server restarts itself, with up to 30 s between tries. Let it.
          livenessProbe:
            {{- include "telemat.probe" (set $probe "seconds" 120) | nindent 12 }}
          readinessProbe:
            {{- include "telemat.probe" (dict "tls" .Values.tls "path" "/readyz" "seconds" 10) | nindent 12 }}
          {{- $resources := deepCopy .Values.resources }}
          {{- if $gpus }}
          {{- $_ := set $resources "limits" (set ($resources.limits | default dict) .Values.gpu.resource $gpus) }}
          {{- end }}
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /var/cache/telemat}
            - {name: tmp, mountPath: /tmp}
            {{- if $storage.enabled }}
            - {name: data, mountPath: /var/lib/telemat}
            {{- end }}
            {{- range $name, $_ := $secrets }}
            - {name: {{ $name }}, mountPath: /etc/telemat/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with .Values.sharedMemory.hostPath }}
            - {name: sockets, mountPath: {{ quote . }}}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with $storage.existingClaim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret.name }}
            defaultMode: 288 # 0440
            # Only these, so that an authority's own key stays out of the pod.
            items:
              {{- range $secret.keys }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- with .Values.sharedMemory.hostPath }}
        - {name: sockets, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
  {{- if and $storage.enabled (not $storage.existingClaim) }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [{{ $storage.accessMode }}]
        {{- with $storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $storage.size }}
  {{- end }}
