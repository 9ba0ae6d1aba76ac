{{/* As a subchart, it mustn't take the name of its parent's objects. */}}
{{- define "uvip.name" -}}
{{- if contains "uvip" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-uvip{{ end -}}
{{- end -}}

{{/* Takes a list: the context, and further labels. */}}
{{- define "uvip.labels" -}}
{{- $root := index . 0 -}}
{{- $own := dict
  "app.kubernetes.io/name" "uvip"
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- toYaml (merge dict (index . 1) $own) -}}
{{- end -}}

{{/* A ClusterRole, or a Role in kube-system, and its binding if there are subjects. Takes root, kind, name, rules and subjects. */}}
{{- define "uvip.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ include "uvip.roleMetadata" . }}
rules:
  {{- toYaml .rules | nindent 2 }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "uvip.roleMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end }}

{{- define "uvip.roleMetadata" -}}
metadata:
  name: {{ .name }}
  {{- if eq .kind "Role" }}
  namespace: kube-system
  {{- end }}
  labels:
    {{- include "uvip.labels" (list .root dict) | nindent 4 }}
{{- end }}
