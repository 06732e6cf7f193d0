{{- $m := .Values.monitoring }}
{{- if $m.serviceMonitor }}
---
apiVersion: v1
kind: Service
{{ include "moorage.metadata" (dict "root" . "name" "moorage-metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: moorage}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "moorage.metadata" (dict "root" . "name" "moorage" "labels" $m.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "moorage.selector" "metrics" | nindent 6 }}
  endpoints:
    # Without honorLabels, Prometheus replaces the namespace of the disk metrics with Moorage's own.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if $m.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "moorage.metadata" (dict "root" . "name" "moorage" "labels" $m.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $m.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "moorage.metadata" (dict "root" . "name" "moorage-dashboard" "labels" (merge (dict) $m.labels (dict "grafana_dashboard" "1"))) }}
data:
  moorage.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
