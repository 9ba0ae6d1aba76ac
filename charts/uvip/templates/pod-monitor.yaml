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
    # The static pod of `uvip manifest` declares no port, and names it in an annotation.
    - path: /metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_annotation_uvip_io_admin_port]
          regex: '[0-9]+'
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_uvip_io_admin_port]
          regex: '([0-9.]+);(.+)'
          targetLabel: __address__
          replacement: '$1:$2'
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_uvip_io_admin_port]
          regex: '(.*:.*);(.+)'
          targetLabel: __address__
          replacement: '[$1]:$2'
        - action: replace
          targetLabel: job
          replacement: uvip
{{- end }}
