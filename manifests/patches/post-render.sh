#!/bin/sh
# A Helm post-renderer that takes sidecars out of the stock driver's chart. It needs kubectl. See docs/concepts/modes.md.
# Its arguments are csi-provisioner, csi-attacher or both. With none, it removes both.
set -eu
[ $# -gt 0 ] || set -- csi-provisioner csi-attacher
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp -R "$(dirname "$0")/kustomize/." "$work"
cat >"$work/rendered.yaml"
printf 'resources: [rendered.yaml]\ncomponents:\n' >"$work/kustomization.yaml"
for sidecar; do
	case $sidecar in
	csi-provisioner | csi-attacher) echo "- remove-$sidecar" >>"$work/kustomization.yaml" ;;
	*) echo "post-render.sh: $sidecar is neither csi-provisioner nor csi-attacher" >&2 && exit 2 ;;
	esac
done
kubectl kustomize "$work"
