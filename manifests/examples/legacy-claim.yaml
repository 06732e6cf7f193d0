# A claim as it was written in 2016. Moorage's webhook turns the annotation into the class "fast" of database.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: legacy
  annotations:
    volume.alpha.kubernetes.io/storage-class: fast
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: legacy
spec:
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: legacy}
