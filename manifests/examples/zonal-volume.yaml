# A volume that only the nodes of one zone can reach, and its claim. refused/wrong-zone.yaml tries it from another zone.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: zonal
spec:
  storageClassName: ""
  capacity:
    storage: 1Gi
  accessModes: [ReadWriteOnce]
  nfs:
    server: nfs.example.com
    path: /exports/zonal
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: zonal
spec:
  storageClassName: ""
  volumeName: zonal
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
