{{- if has "grow" .Values.duties -}}
# Moorage sends this account's tokens to kubelets. Any kubelet can replay a token, so give the account no other permission.
apiVersion: v1
kind: ServiceAccount
{{ include "moorage.metadata" (dict "root" . "name" "moorage-stats") }}
automountServiceAccountToken: false
{{ include "moorage.role" (dict "root" . "name" "moorage-stats" "namespace" "-" "account" "moorage-stats") }}
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
{{- end }}
