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
