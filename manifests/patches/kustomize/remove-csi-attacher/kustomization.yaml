# ../../remove-csi-attacher.yaml as a Kustomize component. See docs/concepts/modes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      name: ebs-csi-controller|csi-cinder-controllerplugin|openstack-cinder-csi-controllerplugin
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: csi-attacher
                $patch: delete
