apiVersion: kubescheduler.config.k8s.io/v1
extenders:
- bindVerb: bind
  filterVerb: filter
  httpTimeout: 5s
  ignorable: false
  nodeCacheCapable: true
  preemptVerb: preempt
  prioritizeVerb: prioritize
  urlPrefix: http://127.0.0.1:8093
  weight: 5
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: moorage-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
percentageOfNodesToScore: 100
profiles:
- schedulerName: moorage-scheduler
