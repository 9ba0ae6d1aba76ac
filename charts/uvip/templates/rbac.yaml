{{- if .Values.rbac.create }}
{{- $rules := .Files.Get "files/rbac-rules.yaml" | fromYaml }}
{{- $common := dict "root" . "name" (include "uvip.name" .) "subjects" .Values.subjects }}
{{- include "uvip.role" (merge (dict "kind" "ClusterRole" "rules" $rules.cluster) $common) }}
{{- include "uvip.role" (merge (dict "kind" "Role" "rules" $rules.kubeSystem) $common) }}
{{- end }}
