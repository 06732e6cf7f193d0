{{- $v := .Values }}
{{- if or $v.secondScheduler.enabled $v.controlPlaneExtender.enabled -}}
apiVersion: v1
kind: ServiceAccount
{{ include "moorage.metadata" (dict "root" . "name" "moorage-extender") }}
{{ include "moorage.role" (dict "root" . "name" "moorage-extender" "namespace" "-" "account" "moorage-extender") }}
  {{- include "moorage.readRules" . | nindent 2 }}
  # It wakes a pod when its obstacle has gone.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- if $v.secondScheduler.enabled }}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  {{- end }}
{{- end }}
{{- if $v.controlPlaneExtender.enabled }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "moorage.metadata" (dict "root" . "name" "moorage-extender") }}
spec:
  selector:
    matchLabels:
      {{- include "moorage.selector" "extender" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.podLabels" (dict "root" . "component" "extender") | nindent 8 }}
    spec:
      serviceAccountName: moorage-extender
      {{- include "moorage.pod" . | nindent 6 }}
      hostNetwork: true
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations: [{operator: Exists}]
      containers:
        - {{ include "moorage.container" (dict "root" . "components" "extender" "metrics" 8091 "health" 8092) | indent 10 | trim }}
          {{- with $v.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
{{- end }}
