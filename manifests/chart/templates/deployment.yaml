{{- $v := .Values }}
{{- include "moorage.check" . }}
{{- $webhook := include "moorage.hasWebhook" . | eq "true" }}
{{- $cloudsYAML := regexMatch "\\.ya?ml$" $v.credentials.fileKey }}
{{- $certManager := and $webhook $v.webhook.certManager.enabled -}}
apiVersion: apps/v1
kind: Deployment
{{ include "moorage.metadata" (dict "root" . "name" "moorage") }}
spec:
  replicas: {{ $v.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "moorage.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "moorage.podLabels" (dict "root" . "component" "controller") | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "moorage.serviceAccount" . | quote }}
      {{- include "moorage.pod" . | nindent 6 }}
      {{- include "moorage.placement" (dict "root" . "component" "controller") | nindent 6 }}
      containers:
        - {{ include "moorage.container" (dict "root" . "components" ($webhook | ternary "webhook,reconciler" "reconciler") "metrics" $v.metricsPort "health" $v.healthPort "webhook" (and $webhook (include "moorage.webhookPort" .))) | indent 10 | trim }}
            - --mode={{ $v.mode }}
            - --duties={{ join "," $v.duties }}
            {{- if ne $v.cloud "none" }}
            - --cloud={{ $v.cloud }}
            - {{ print "--cluster-id=" (include "moorage.text" $v.clusterID) | include "moorage.verbatim" }}
            - {{ print "--sidecar-lease-namespace=" $v.sidecarLeaseNamespace | quote }}
            {{- range $flag, $key := dict "attacher-lease-namespace" "attacherLeaseNamespace" "tag-cluster-id" "tagClusterID" "warn-on-invalid-tag" "warnOnInvalidTag" "extra-create-metadata" "extraCreateMetadata" "default-fstype" "defaultFSType" "volume-name-prefix" "volumeNamePrefix" }}
            {{- if hasKey $v $key }}
            - {{ print "--" $flag "=" (get $v $key | toString) | include "moorage.verbatim" }}
            {{- end }}
            {{- end }}
            {{- if $v.ignoreOtherSidecarLeases }}
            - --ignore-other-sidecar-leases
            {{- end }}
            {{- range $key, $value := $v.extraTags }}
            - {{ print "--extra-tags=" $key "=" (include "moorage.text" $value) | include "moorage.verbatim" }}
            {{- end }}
            {{- end }}
            {{- if and $v.credentials.fileSecret (eq $v.cloud "openstack") (not $cloudsYAML) }}
            - {{ print "--cloud-config=/etc/moorage/cloud/" $v.credentials.fileKey | quote }}
            {{- end }}
            {{- range $duty, $flags := dict "undelete" (dict "window" "undelete-window" "limit" "undelete-limit") "fence" (dict "after" "fence-after" "perHour" "fence-per-hour") }}
            {{- range $key, $value := get $v $duty | default dict }}
            - --{{ get $flags $key }}={{ include "moorage.text" $value }}
            {{- end }}
            {{- end }}
            {{- if ($v.grow).kubeletInsecureTLS }}
            - --kubelet-insecure-tls
            {{- end }}
            - --node-name=$(MOORAGE_NODE_NAME)
            - {{ print "--recycle-delay=" (include "moorage.text" $v.recycle.delay) | quote }}
            - {{ print "--scrub-image=" (include "moorage.image" .) | quote }}
            - {{ print "--scrub-namespace=" (include "moorage.scrubNamespace" .) | quote }}
            - --scrub-uid={{ int64 $v.recycle.uid }}
            - --scrub-gid={{ int64 $v.recycle.gid }}
            {{- range $v.recycle.skip }}
            - {{ print "--scrub-skip=" . | include "moorage.verbatim" }}
            {{- end }}
            {{- if $webhook }}
            - --admission={{ $v.webhook.admission }}
            - --webhook-bind-address=:{{ include "moorage.webhookPort" . }}
            {{- with $v.webhook.url }}
            - {{ print "--webhook-url=" . | quote }}
            {{- end }}
            {{- with $v.webhook.exemptNamespaces }}
            - {{ print "--webhook-exempt-namespaces=" (join "," .) | quote }}
            {{- end }}
            {{- if $certManager }}
            - --webhook-cert-dir=/etc/moorage/tls
            - --webhook-inject-ca-from={{ .Release.Namespace }}/moorage-webhook
            {{- end }}
            {{- if $v.secondScheduler.enabled }}
            - --second-scheduler=moorage-scheduler
            {{- end }}
            {{- end }}
            {{- range $v.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- $env := prepend $v.extraEnv (dict "name" "MOORAGE_NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
          {{- with $v.aws.region }}
          {{- $env = prepend $env (dict "name" "AWS_REGION" "value" .) }}
          {{- end }}
          {{- with $v.aws.endpoint }}
          {{- $env = prepend $env (dict "name" "AWS_EC2_ENDPOINT" "value" .) }}
          {{- end }}
          {{- if and $v.credentials.fileSecret $cloudsYAML }}
          {{- $env = prepend $env (dict "name" "OS_CLIENT_CONFIG_FILE" "value" (print "/etc/moorage/cloud/" $v.credentials.fileKey)) }}
          {{- end }}
          env: {{ toJson $env }}
          {{- with $v.credentials.envSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
      {{- $mounts := $v.extraVolumeMounts | default list }}
      {{- $volumes := $v.extraVolumes | default list }}
      {{- range $name, $secret := dict "cloud" $v.credentials.fileSecret "tls" ($certManager | ternary "moorage-webhook-cert" "") }}
      {{- if $secret }}
      {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/etc/moorage/" $name) "readOnly" true) }}
      {{- $volumes = append $volumes (dict "name" $name "secret" (dict "secretName" $secret)) }}
      {{- end }}
      {{- end }}
      {{- with $mounts }}
          volumeMounts: {{ toJson . }}
      {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
---
{{ include "moorage.disruptionBudget" (dict "root" . "name" "moorage" "component" "controller") }}
