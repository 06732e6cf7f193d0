# Moorage refuses this pod, and says why: the demo's node b1 is in us-east-1b, and the volume of ../zonal-volume.yaml is not.
apiVersion: v1
kind: Pod
metadata:
  name: wrong-zone
spec:
  nodeName: b1
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, infinity]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: zonal}
