{{/* Moorage registers its webhooks and keeps their caBundle itself, so nothing here drifts from what a GitOps tool renders. */ -}}
{{- if include "moorage.hasWebhook" . -}}
apiVersion: v1
kind: Service
{{ include "moorage.metadata" (dict "root" . "name" "moorage-webhook") }}
spec:
  selector:
    {{- include "moorage.selector" "controller" | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- with .Values.webhook.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "moorage.metadata" (dict "root" $ "name" "moorage") }}
spec:
  podSelector:
    matchLabels:
      {{- include "moorage.selector" "controller" | nindent 6 }}
  ingress:
    - ports: [{port: metrics}, {port: health}]
    - ports: [{port: webhook}]
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
{{- end }}
{{- with .Values.webhook.certManager }}
{{- if .enabled }}
{{- if not .issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "moorage.metadata" (dict "root" $ "name" "moorage") }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "moorage.metadata" (dict "root" $ "name" "moorage-webhook") }}
spec:
  secretName: moorage-webhook-cert
  dnsNames: [moorage-webhook.{{ $.Release.Namespace }}.svc]
  issuerRef: {{ .issuerRef | default (dict "kind" "Issuer" "name" "moorage") | toJson }}
{{- end }}
{{- end }}
{{- end }}
