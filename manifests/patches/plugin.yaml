# Helm 4 takes a post-renderer only as a plugin: helm plugin install manifests/patches
apiVersion: v1
type: postrenderer/v1
name: remove-csi-sidecars
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/post-render.sh
