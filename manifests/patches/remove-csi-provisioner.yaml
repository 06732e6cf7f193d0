# Takes the stock provisioner out of the EBS or the Cinder controller, so that its Lease passes to Moorage's duty provision.
# The resizer and the snapshotter stay. See docs/concepts/modes.md.
spec:
  template:
    spec:
      containers:
        - name: csi-provisioner
          $patch: delete
