{{- if .Values.flowControl.create }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ include "uvip.name" . }}
  labels:
    {{- include "uvip.labels" (list . dict) | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.nominalConcurrencyShares }}
    # Seats that are lent out take seconds to come back, and writes wait at a gate meanwhile.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing:
        queues: 16
        handSize: 4
        queueLengthLimit: 50
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "uvip.name" . }}
  labels:
    {{- include "uvip.labels" (list . dict) | nindent 4 }}
spec:
  matchingPrecedence: {{ .Values.flowControl.matchingPrecedence }}
  priorityLevelConfiguration:
    name: {{ include "uvip.name" . }}
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        # A sidecar serves no certificate user until a request as this user has come back.
        - kind: User
          user:
            name: system:uvip:identity-check
        {{- range .Values.subjects }}
        - kind: {{ .kind }}
          {{ untitle .kind }}:
            {{- toYaml (omit . "kind") | nindent 12 }}
        {{- end }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          clusterScope: true
          namespaces: ["*"]
      nonResourceRules:
        - verbs: ["*"]
          nonResourceURLs: ["*"]
{{- end }}
