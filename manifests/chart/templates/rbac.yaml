{{- $v := .Values }}
{{- $replace := eq $v.mode "replace" }}
{{- $driver := get (dict "aws" "ebs-csi-aws-com" "openstack" "cinder-csi-openstack-org") $v.cloud }}
{{- $webhook := include "moorage.hasWebhook" . }}
{{- if ne (toString ($v.serviceAccount).create) "false" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "moorage.metadata" (dict "root" . "name" (include "moorage.serviceAccount" . | quote)) }}
  {{- $annotations := ($v.serviceAccount).annotations | default dict | deepCopy }}
  {{- with $v.aws.roleARN }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{ include "moorage.role" (dict "root" . "name" "moorage" "namespace" "-") }}
  {{- include "moorage.readRules" . | nindent 2 }}
  # The metric moorage_stuck reads what moorage status does.
  {{- include "moorage.diagnosisRules" . | nindent 2 }}
  {{- if $webhook }}
  # The webhook gives a new replica's claim the size in its StatefulSet's annotation.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  # The webhook registers itself. RBAC cannot limit create to a name.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [moorage]
    verbs: [get, list, watch, update]
  {{- end }}
  # With any duties, Moorage clears up after undelete and after a move whose namespace is deleted. Binding, recycling and
  # provisioning need the same.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- if $replace }}
  # Replace mode: binding, attach decisions, and noticing stock's controllers.
  - {apiGroups: [""], resources: [persistentvolumeclaims/status, persistentvolumes/status, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-controller-manager], verbs: [get]}
  {{- else }}
  # Beside mode removes the probe that replace mode left.
  - {apiGroups: [""], resources: [persistentvolumes], resourceNames: [moorage-probe], verbs: [delete]}
  {{- end }}
  {{- if $driver }}
  # With a cloud, Moorage publishes each node's slots.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if has "provision" $v.duties }}
  # provision. It waits for a provisioner that holds its Lease in any namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $driver }}], verbs: [watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get]}
  {{- end }}
  {{- if has "attach" $v.duties }}
  # attach. It waits for an attacher that holds its Lease in any namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [external-attacher-leader-{{ $driver }}], verbs: [watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [delete]}
  {{- end }}
  {{- if has "failover" $v.duties }}
  # failover
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [delete]}
  {{- end }}
  {{- if has "grow" $v.duties }}
  # grow
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  {{- end }}
{{ include "moorage.role" (dict "root" . "name" "moorage") }}
  {{- if has "grow" $v.duties }}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [moorage-stats], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch{{ if has "provision" $v.duties }}, delete{{ end }}]}
  # Holding claims. Those that exist run out even once the duty undelete is off.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [{{ if has "undelete" $v.duties }}create, {{ end }}delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage], verbs: [get, update]}
  {{- if and $webhook $v.secondScheduler.enabled }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage-scheduler], verbs: [get, list, watch]}
  {{- end }}
  {{- if and $webhook (not $v.webhook.certManager.enabled) }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [moorage-webhook-tls], verbs: [get, list, watch, update]}
  {{- end }}
{{- if has "recycle" $v.duties }}
{{ include "moorage.role" (dict "root" . "name" "moorage-scrub" "namespace" (include "moorage.scrubNamespace" .)) }}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- $leases := dict }}
{{- if has "provision" $v.duties }}{{ $_ := set $leases $v.sidecarLeaseNamespace (list $driver) }}{{ end }}
{{- if has "attach" $v.duties }}
{{- $namespace := $v.attacherLeaseNamespace | default $v.sidecarLeaseNamespace }}
{{- $_ := set $leases $namespace (append (get $leases $namespace | default list) (print "external-attacher-leader-" $driver)) }}
{{- end }}
{{- range $namespace, $names := $leases }}
{{ include "moorage.role" (dict "root" $ "name" "moorage-sidecar-leases" "namespace" $namespace) }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson $names }}, verbs: [get, update]}
{{- end }}
{{- if $driver }}
{{ include "moorage.role" (dict "root" . "name" "moorage-heartbeats" "namespace" "kube-node-lease") }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
{{- end }}
