# The chart with its default values. Made by make generate: change the chart, not this.
apiVersion: v1
kind: Namespace
metadata:
  name: moorage-system
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
# Source: moorage/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: moorage-critical-pods
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}

---
# Source: moorage/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/component: controller

---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "moorage"
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
---
# Source: moorage/templates/operate.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-operate
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [nodes, resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csinodes, csidrivers], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
  # check-drain recognizes Cluster Autoscaler by this ConfigMap.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  # A new claim keeps the old claim's owners. Where owner references are enforced, as on OpenShift, that needs this rule.
  - {apiGroups: ["*"], resources: ["*/finalizers"], verbs: [update]}
  # The commands find Moorage's namespace in this binding.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [moorage], verbs: [get]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes, nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, storageclasses, csinodes, csidrivers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # The metric moorage_stuck reads what moorage status does.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotclasses], verbs: [list, watch]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage, ebs-csi-aws-com, external-attacher-leader-ebs-csi-aws-com, cinder-csi-openstack-org, external-attacher-leader-cinder-csi-openstack-org]
    verbs: [get, list]
  # The webhook gives a new replica's claim the size in its StatefulSet's annotation.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  # The webhook registers itself. RBAC cannot limit create to a name.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [moorage]
    verbs: [get, list, watch, update]
  # With any duties, Moorage clears up after undelete and after a move whose namespace is deleted. Binding, recycling and
  # provisioning need the same.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # Beside mode removes the probe that replace mode left.
  - {apiGroups: [""], resources: [persistentvolumes], resourceNames: [moorage-probe], verbs: [delete]}
---
# Source: moorage/templates/view.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-view
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [persistentvolumes, nodes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [get, list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotclasses], verbs: [list]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage, ebs-csi-aws-com, external-attacher-leader-ebs-csi-aws-com, cinder-csi-openstack-org, external-attacher-leader-cinder-csi-openstack-org]
    verbs: [get, list]
  # The commands find Moorage's namespace in this binding.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [moorage], verbs: [get]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "moorage"}
subjects:
  - {kind: ServiceAccount, name: "moorage", namespace: "moorage-system"}
---
# Source: moorage/templates/operate.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-operate
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [moorage-pause], verbs: [update, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [moorage-history], verbs: [patch]}

---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
  # Holding claims. Those that exist run out even once the duty undelete is off.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [moorage-webhook-tls], verbs: [get, list, watch, update]}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-scrub
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}

---
# Source: moorage/templates/view.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-view
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims], verbs: [list]}
---
# Source: moorage/templates/view.yaml
# The events of volumes and nodes are in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-view-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
rules:
  - {apiGroups: [""], resources: [events], verbs: [list]}

---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "moorage"}
subjects:
  - {kind: ServiceAccount, name: "moorage", namespace: "moorage-system"}
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-scrub
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "moorage-scrub"}
subjects:
  - {kind: ServiceAccount, name: "moorage", namespace: "moorage-system"}
---
# Source: moorage/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: moorage-webhook
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  selector:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}

---
# Source: moorage/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
  namespace: "moorage-system"
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: moorage
    spec:
      serviceAccountName: "moorage"
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"key":"CriticalAddonsOnly","operator":"Exists"}]
      topologySpreadConstraints:
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/name":"moorage"}},"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"ScheduleAnyway"}
        - {"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"controller","app.kubernetes.io/name":"moorage"}},"maxSkew":1,"topologyKey":"kubernetes.io/hostname","whenUnsatisfiable":"ScheduleAnyway"}
      containers:
        - name: moorage
          image: "moorage:latest"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
            - {name: webhook, containerPort: 9443}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - run
            - --components=webhook,reconciler
            - "--namespace=moorage-system"
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --log-level=info
            - --mode=beside
            - --duties=bind,recycle
            - --fence-after=2m
            - --fence-per-hour=3
            - --undelete-limit=50
            - --undelete-window=24h
            - --node-name=$(MOORAGE_NODE_NAME)
            - "--recycle-delay=0s"
            - "--scrub-image=moorage:latest"
            - "--scrub-namespace=moorage-system"
            - --scrub-uid=0
            - --scrub-gid=0
            - --admission=enforce
            - --webhook-bind-address=:9443
          env: [{"name":"MOORAGE_NODE_NAME","valueFrom":{"fieldRef":{"fieldPath":"spec.nodeName"}}}]
---
# Source: moorage/templates/flowschema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: moorage-leader-election
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{"kind":"ServiceAccount","serviceAccount":{"name":"moorage","namespace":"moorage-system"}},{"kind":"ServiceAccount","serviceAccount":{"name":"moorage-extender","namespace":"moorage-system"}}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["*"]}
---
# Source: moorage/templates/flowschema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: moorage
  labels:
    app.kubernetes.io/name: moorage
    app.kubernetes.io/version: v0.2.0
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: [{"kind":"ServiceAccount","serviceAccount":{"name":"moorage","namespace":"moorage-system"}},{"kind":"ServiceAccount","serviceAccount":{"name":"moorage-extender","namespace":"moorage-system"}}]
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
