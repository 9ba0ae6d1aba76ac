{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "uvip.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "uvip.labels" (list . .Values.monitoring.dashboard.labels) | nindent 4 }}
data:
  uvip.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
