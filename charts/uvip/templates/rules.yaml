{{- if .Values.monitoring.rules.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $kept := list }}
{{- range $group.rules }}
  {{- $names = append $names .alert }}
  {{- if not (has .alert $.Values.monitoring.rules.disabled) }}
    {{- $kept = append $kept . }}
  {{- end }}
{{- end }}
{{- range .Values.monitoring.rules.disabled }}
  {{- if not (has . $names) }}
    {{- fail (printf "monitoring.rules.disabled: there is no alert named %q" .) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "uvip.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "uvip.labels" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $kept | nindent 8 }}
{{- end }}
