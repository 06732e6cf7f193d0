{{- /* What moorage undelete, purge, move, resize, check-drain, adopt, pause and resume need. Whoever can change a PV can reach its data. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "moorage.metadata" (dict "root" . "name" "moorage-operate" "namespace" "-") }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [nodes, resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes, csidrivers], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
  # check-drain recognizes Cluster Autoscaler by this ConfigMap.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  # A new claim keeps the old claim's owners. Where owner references are enforced, as on OpenShift, that needs this rule.
  - {apiGroups: ["*"], resources: ["*/finalizers"], verbs: [update]}
  # The commands find Moorage's namespace in this binding.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [moorage], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "moorage.metadata" (dict "root" . "name" "moorage-operate") }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [moorage-pause], verbs: [update, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [moorage-history], verbs: [patch]}
{{- with .Values.operators }}
{{ include "moorage.grant" (dict "root" $ "to" . "name" "moorage-operate" "namespace" "-") }}
{{ include "moorage.grant" (dict "root" $ "to" . "name" "moorage-operate" "namespace" $.Release.Namespace) }}
{{- end }}
