# An NFS share that is ERASED whenever its claim is deleted, and then offered to the next claim.
# Try `kubectl delete pod/share pvc/share` while `kubectl get pv share --watch` runs.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: share
spec:
  storageClassName: ""
  capacity:
    storage: 5Gi
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Recycle
  nfs:
    server: nfs.example.com
    path: /exports/share
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: share
spec:
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: share
spec:
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: share}
