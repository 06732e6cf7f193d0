{{- /* What moorage explain and moorage status read beyond the role view of a user's own namespace. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "moorage.metadata" (dict "root" . "name" "moorage-view" "namespace" "-") }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes, nodes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [get, list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotclasses], verbs: [list]}
  {{- include "moorage.leaseRule" . | nindent 2 }}
  # The commands find Moorage's namespace in this binding.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [moorage], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "moorage.metadata" (dict "root" . "name" "moorage-view") }}
rules:
  - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims], verbs: [list]}
---
# The events of volumes and nodes are in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "moorage.metadata" (dict "root" . "name" "moorage-view-events" "namespace" "default") }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [list]}
{{- with .Values.viewers }}
{{ include "moorage.grant" (dict "root" $ "to" . "name" "moorage-view" "namespace" "-") }}
{{ include "moorage.grant" (dict "root" $ "to" . "name" "moorage-view" "namespace" $.Release.Namespace) }}
{{ include "moorage.grant" (dict "root" $ "to" . "name" "moorage-view-events" "namespace" "default") }}
{{- end }}

{{- define "moorage.grant" -}}
{{- $kind := eq .namespace "-" | ternary "ClusterRole" "Role" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "moorage.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects: {{ toJson .to }}
{{- end }}
