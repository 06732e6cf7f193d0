{{- /* Without these, Moorage would queue with every workload. The levels and precedences are kube-controller-manager's. */}}
{{- if ne (toString .Values.flowSchemas) "false" }}
{{- $subjects := list }}
{{- range list (include "moorage.serviceAccount" .) "moorage-extender" }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "serviceAccount" (dict "name" . "namespace" $.Release.Namespace)) }}
{{- end }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "moorage.metadata" (dict "root" . "name" "moorage-leader-election" "namespace" "-") }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "moorage.metadata" (dict "root" . "name" "moorage" "namespace" "-") }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: {{ toJson $subjects }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}
