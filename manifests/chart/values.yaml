# With beside, kube-controller-manager binds and decides attachments. With replace, Moorage does.
mode: beside
# These may be bind, recycle, undelete, grow, provision, attach, failover and fence. The last four need a cloud.
duties: [bind, recycle]
# This is none, aws or openstack.
cloud: none
# With auto, Helm's list of APIs tells OpenShift and GKE apart. For helm template, set openshift, gke or other.
platform: auto
# This lists for each Cinder zone the Nova zones that reach it, or ["*"].
zoneMap: {}

# The values from here to the next gap must match the stock driver's controller. moorage doctor prints them.

# This names the cluster in its disks' tags. A cloud requires it.
clusterID: ""
# Set false if the stock EBS driver has no cluster ID.
tagClusterID: true
# Every new disk gets these tags.
extraTags: {}
# If true, a tag that cannot be used is left out, and the disk is made.
warnOnInvalidTag: false
# If true, each disk is tagged with the names of its claim and its PV.
extraCreateMetadata: true
# A class that names no filesystem gets this one.
defaultFSType: ext4
# A new PV's name starts with this.
volumeNamePrefix: pvc
# The stock sidecars keep their Leases here.
sidecarLeaseNamespace: kube-system
# Set this if the stock attacher keeps its Lease elsewhere.
attacherLeaseNamespace: ""
# If true, a sidecar's Lease in any other namespace holds no duty back. Set it only if no sidecar runs in another namespace.
ignoreOtherSidecarLeases: false

image:
  # A chart from make release names its own image. With the chart in a clone, set the repository that holds yours.
  repository: moorage
  # The tag is used unless there is a digest.
  tag: latest
  # A digest, as sha256:..., pins the image.
  digest: ""
  # This is passed to Moorage's containers.
  pullPolicy: IfNotPresent
# These are passed to the chart's pods.
imagePullSecrets: []

serviceAccount:
  # Set false to use an account that exists. The chart still binds its roles.
  create: true
  # The webhook and the reconciler run as this account.
  name: moorage
  # These go on the account that the chart creates.
  annotations: {}

aws:
  # The region is required, unless IRSA or EKS Pod Identity supplies it.
  region: ""
  # Set EC2's URL if the stock driver has AWS_EC2_ENDPOINT.
  endpoint: ""
  # The service account gets this IAM role (IRSA). EKS Pod Identity needs none here.
  roleARN: ""
credentials:
  # This Secret's keys become variables, such as AWS_ACCESS_KEY_ID or OS_AUTH_URL.
  envSecret: ""
  # This Secret is mounted at /etc/moorage/cloud.
  fileSecret: ""
  # This key of that Secret holds a cloud.conf or a clouds.yaml.
  fileKey: cloud.conf

recycle:
  # A released volume keeps its data for this long, such as 30m or 1d.
  delay: 0s
  # Scrub pods run here, by default in the release's namespace. It must exist.
  namespace: ""
  # The scrub runs as this user. Root needs the baseline Pod Security Standard.
  uid: 0
  # The scrub runs as this group.
  gid: 0
  # The scrub leaves these names at the top of a volume alone.
  skip: []

undelete:
  # A deleted claim's volume is kept for this long.
  window: 24h
  # A namespace keeps this many deleted claims, or as many as it had at once.
  limit: 50

grow:
  # Do not verify the kubelets' certificates. Somebody on the network path can then forge usage, and grow claims to their limits.
  kubeletInsecureTLS: false

fence:
  # A node with disks must be silent for this long before its machine is stopped.
  after: 2m
  # At most this many machines are stopped in one hour.
  perHour: 3

webhook:
  # Set false to run no webhook.
  enabled: true
  # With warn in place of enforce, nothing is refused.
  admission: enforce
  # The webhook leaves these namespaces alone.
  exemptNamespaces: []
  # The control plane must reach this port of the pods. 0 means 9443, or 10250 on GKE without hostNetwork.
  port: 0
  # Set https://HOST:PORT if the API server cannot reach a Service.
  url: ""
  # If set, a NetworkPolicy lets only these CIDRs reach the webhook.
  allowFrom: []
  certManager:
    # If true, cert-manager issues the certificate.
    enabled: false
    # If this is empty, the chart makes a self-signed Issuer.
    issuerRef: {}

secondScheduler:
  # If true, pods with disks get a scheduler with the extender. This works on managed clusters too.
  enabled: false
  # Name a kube-scheduler image of the cluster's version.
  image: ""
  # One replica schedules, and the others wait.
  replicas: 2
  # These are passed to the scheduler's container.
  resources: {requests: {cpu: 100m, memory: 256Mi}}

controlPlaneExtender:
  # If true, the extender runs on each control-plane node's loopback, for the cluster's own scheduler.
  enabled: false

monitoring:
  # If true, the chart makes a ServiceMonitor for the Prometheus operator.
  serviceMonitor: false
  # If true, it makes a PrometheusRule.
  alerts: false
  # If true, it makes a ConfigMap for Grafana's sidecar.
  dashboard: false
  # These go on all three.
  labels: {}

# These RBAC subjects, such as {kind: Group, name: developers}, may read all that moorage explain needs.
viewers: []
# These may undelete, purge, move, adopt, pause and resume, and so can reach every volume's data.
operators: []

# One replica leads, and all serve the webhook.
replicas: 2
# These are passed to Moorage's containers.
resources: {requests: {cpu: 100m, memory: 256Mi}}
# With debug, every wait and read is logged too. With warn or error, only errors are.
logLevel: info
# This is passed to the chart's pods.
priorityClassName: system-cluster-critical
# If true, a system priority class gets a ResourceQuota with no limits. GKE admits no such pod without one.
priorityClassQuota: true
# If true, Moorage has kube-controller-manager's priority in a busy API server.
flowSchemas: true
# This is passed to the Deployments' pods.
nodeSelector: {kubernetes.io/os: linux}
# These are passed to the Deployments' pods.
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
# This is passed to the Deployments' pods.
affinity: {}
# These replace a soft spread over zones and hosts. One without a labelSelector gets its Deployment's.
topologySpreadConstraints: []
# These go on the chart's pods.
podLabels: {}
# These go on the reconciler's pods.
podAnnotations: {}
# Set true if the control plane cannot reach pods. That needs the privileged Pod Security Standard.
hostNetwork: false
# This port serves /metrics.
metricsPort: 8080
# This port serves /healthz and /readyz.
healthPort: 8081
# These further flags of moorage run are passed on unchecked.
extraArgs: []
# Every container gets these variables.
extraEnv: []
# The reconciler's pods get these volumes, as for a private CA.
extraVolumes: []
# The reconciler's container gets these mounts.
extraVolumeMounts: []
