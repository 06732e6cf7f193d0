apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  {{- with .Values.size }}
  annotations:
    moorage.dev/size: data={{ . }}
  {{- end }}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: db}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: {{ .Values.class }}
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
