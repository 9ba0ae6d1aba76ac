{{- if .Values.rbac.create }}
{{- $rules := .Files.Get "files/rbac-rules.yaml" | fromYaml }}
{{- $roles := list
  (dict "kind" "ClusterRole" "rules" $rules.cluster)
  (dict "kind" "Role" "rules" $rules.kubeSystem "namespace" "kube-system") }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ include "uvip.name" $ }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- include "uvip.labels" (list $ dict) | nindent 4 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ include "uvip.name" $ }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- include "uvip.labels" (list $ dict) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ include "uvip.name" $ }}
subjects:
  {{- toYaml $.Values.subjects | nindent 2 }}
{{- end }}
{{- end }}
