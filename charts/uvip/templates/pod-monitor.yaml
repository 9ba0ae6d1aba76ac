{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "uvip.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "uvip.labels" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  namespaceSelector:
    matchNames:
      {{- .Values.monitoring.podMonitor.namespaces | default (list .Release.Namespace) | toYaml | nindent 6 }}
  selector:
    matchLabels:
      {{- include "uvip.podLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: uvip-admin
      path: /metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      relabelings:
        # The alerts and the dashboard select by this job.
        - action: replace
          targetLabel: job
          replacement: uvip
{{- end }}
