# beside leaves binding and attach decisions to kube-controller-manager. replace needs both of its controllers off.
mode: beside
# Any of bind, recycle, undelete, provision, attach, failover and fence. The last four need a cloud, and fence needs failover.
duties: [bind, recycle]
# none, aws or openstack.
cloud: none
# For each Cinder zone, the Nova zones that reach it, or ["*"].
zoneMap: {}

# These must match the stock driver's controller. moorage doctor prints them.
# The cluster's name in the tags of its disks. Required with a cloud.
clusterID: ""
# False where the stock EBS driver has no cluster ID.
tagClusterID: true
# Tags for every new disk.
extraTags: {}
# Leaves out a tag that cannot be used, and makes the disk all the same.
warnOnInvalidTag: false
# Tags each disk with the names of its claim and its PV.
extraCreateMetadata: true
# The filesystem of a class that names none.
defaultFSType: ext4
volumeNamePrefix: pvc
# Where the stock sidecars keep their Leases, and the attacher its own if that is elsewhere.
sidecarLeaseNamespace: kube-system
attacherLeaseNamespace: ""

image:
  # make image builds it. Push it to a registry that your nodes can reach.
  repository: moorage
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

aws:
  region: ""
  # EC2's URL, where the stock driver has AWS_EC2_ENDPOINT.
  endpoint: ""
  # The IAM role of the service account (IRSA). EKS Pod Identity needs nothing here.
  roleARN: ""
credentials:
  # A Secret whose keys become variables: AWS_ACCESS_KEY_ID and so on, or OS_*.
  envSecret: ""
  # A Secret that is mounted at /etc/moorage/cloud, and the key of its cloud.conf or clouds.yaml.
  fileSecret: ""
  fileKey: cloud.conf

recycle:
  delay: 0s
  # Where scrub pods run. Empty means the release's. It must exist, and allow the baseline Pod Security Standard if uid is 0.
  namespace: ""
  uid: 0
  gid: 0
  skip: []

undelete:
  # How long a deleted claim's volume is kept. A StorageClass's annotation moorage.dev/undelete-window overrides it.
  window: 24h
  # How many deleted claims are kept for one namespace, or as many as it had at once if that is more.
  limit: 50

fence:
  # How long a node with disks must be silent before its machine is stopped. Make it longer than a reboot.
  after: 2m
  # How many machines may be stopped in one hour.
  perHour: 3

webhook:
  # enforce or warn.
  admission: enforce
  exemptNamespaces: []
  port: 9443
  # https://HOST:PORT, where the API server cannot reach a Service.
  url: ""
  # The control plane's CIDRs. If set, a NetworkPolicy keeps all others from the webhook, which does not authenticate callers.
  allowFrom: []
  certManager:
    enabled: false
    # Empty makes a self-signed Issuer.
    issuerRef: {}

# A scheduler for pods with disks, with the extender as its sidecar. It works on managed clusters too.
secondScheduler:
  enabled: false
  # A kube-scheduler image of the cluster's own version.
  image: ""
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# The extender on each control-plane node's loopback, for the cluster's own scheduler. It uses the host's network.
controlPlaneExtender:
  enabled: false

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Put on all three.
  labels: {}

replicas: 2
resources:
  requests: {cpu: 100m, memory: 256Mi}
priorityClassName: system-cluster-critical
# Gives Moorage's requests the priority in a busy API server that kube-controller-manager's have.
flowSchemas: true
# Subjects, such as {kind: Group, name: developers}, who may read what moorage explain needs beyond their own namespace.
viewers: []
# Subjects who may run moorage undelete, purge, move, adopt, pause and resume. They can reach the data of every volume.
operators: []
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
podAnnotations: {}
# For networks in which the control plane cannot reach pods. It is outside the restricted Pod Security Standard.
hostNetwork: false
metricsPort: 8080
healthPort: 8081
# Further flags of moorage run, and variables for every container.
extraArgs: []
extraEnv: []
