# Merge this into your ClusterConfiguration. It turns off the two controllers that --mode=replace replaces, and keeps the
# two that kubeadm turns on. See docs/guides/kubeadm.md.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controllerManager:
  extraArgs:
    - name: controllers
      value: "*,bootstrapsigner,tokencleaner,-persistentvolume-binder-controller,-persistentvolume-attach-detach-controller"
