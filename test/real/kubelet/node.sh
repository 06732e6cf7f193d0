#!/bin/bash
# Runs one node: containerd, the CSI plugin and a kubelet. It is process 1 of the node's own mount, PID and UTS namespaces, so
# every default path is the node's own, and all that the node runs or mounts ends with this script.
set -euo pipefail
[ -n "${MOORAGE_SANDBOX:-}" ] && [ $$ = 1 ] || { echo "this script runs only in the tests' sandbox: use make test-real" >&2; exit 2; }
cd "$DIR"
mkdir lib log srv sysctl cni
hostname "$NODE"
mount -t tmpfs tmpfs /run
mount --bind lib /var/lib
mount --bind log /var/log
mount --bind srv /srv # the only place for a hostPath volume: any other is the real machine's, and a scrub would erase it

# The kubelet wants these machine-wide values. It is shown files that already hold them, and protectKernelDefaults makes it
# exit, not write, if a later version wants another.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

# The stock node plugin looks for its disks in /dev, so each node has its own.
if [ -n "$STOCK" ]; then
  mkdir dev
  mount -t tmpfs -o mode=755 tmpfs dev
  cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,ptmx,fd,stdin,stdout,stderr} dev
  mkdir -p dev/pts dev/shm dev/disk/by-id
  mount --rbind /dev/pts dev/pts
  mount --rbind dev /dev
fi
mount --make-rshared / # new peer groups: nothing propagates out of the node

# All addresses are from the ranges for documentation, and exist in the sandbox alone.
ip address replace "$ADDRESS/32" dev lo
cat >cni/10-pods.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "203.0.113.$((64 * INDEX))/26"}}
END

cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.tracing.processor.v1.otlp", "io.containerd.internal.v1.tracing"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true # root may lack CAP_SYS_RESOURCE
  disable_apparmor = true
  stream_server_address = "127.0.0.1"
  [plugins."io.containerd.grpc.v1.cri".cni]
    conf_dir = "$DIR/cni"
    bin_dir = "/usr/lib/cni"
END

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: aws:///$ZONE/$INSTANCE
nodeStatusUpdateFrequency: $STATUS_TICK
nodeStatusReportFrequency: 5m
volumeStatsAggPeriod: $PERIOD # 0s is the default
syncFrequency: $PERIOD
address: $ADDRESS
tlsCertFile: "$SERVING_CERTIFICATE" # without one, the kubelet signs its own
tlsPrivateKeyFile: "$SERVING_CERTIFICATE"
authentication: {anonymous: {enabled: false}, webhook: {enabled: true}, x509: {clientCAFile: "$CLIENT_CERTIFICATE"}}
authorization: {mode: Webhook}
healthzPort: 0
readOnlyPort: 0
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /${CGROUP:?}/$NODE
failCgroupV1: false
failSwapOn: false
oomScoreAdj: $(cat /proc/self/oom_score_adj)
maxOpenFiles: $(ulimit -Hn)
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [127.0.0.1] # nothing answers, but without it every pod gets a Warning
volumePluginDir: /var/lib/kubelet/flexvolume
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
END

containerd --config containerd.toml >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $! || { cat containerd.log; exit 1; }
  sleep 0.2
done
for image in "$FILES"/*.tar; do ctr --namespace k8s.io images import "$image"; done
mkdir -p /var/lib/kubelet/plugins_registry
labels=
if [ -z "$STOCK" ]; then
  "$FILES/plugin" -instance "$INSTANCE" -zone "$ZONE" -hypervisor "$HYPERVISOR" >plugin.log 2>&1 &
else
  # It reads what a cloud controller would have put on the Node, and so asks no metadata service.
  labels=node.kubernetes.io/instance-type=m5.large,topology.kubernetes.io/region=${ZONE%?},topology.kubernetes.io/zone=$ZONE
  socket=/var/lib/kubelet/ebs.sock
  (
    until grep -q 'Successfully registered node' kubelet.log; do sleep 0.2; done
    CSI_NODE_NAME=$NODE AWS_EC2_METADATA_DISABLED=true exec "$STOCK/cmd" node --endpoint="unix://$socket" \
      --metadata-sources=kubernetes --kubeconfig="$KUBECONFIG" -v 4
  ) >plugin.log 2>&1 &
  "$STOCK/csi-node-driver-registrar" --csi-address="$socket" --kubelet-registration-path="$socket" \
    --plugin-registration-path=/var/lib/kubelet/plugins_registry >registrar.log 2>&1 &
fi
"$KUBELET" --config kubelet.yaml --kubeconfig "$KUBECONFIG" --hostname-override "$NODE" --node-ip "$ADDRESS" --node-labels "$labels" -v 2 &
wait -n
