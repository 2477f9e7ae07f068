# One object of each kind, with defaults left out and quantities in forms that the API server rewrites.
# UNIQUE stands for the test's namespace. Each `edit` gives the field that the test changes by hand, and its new value.
# The webhooks and the policy match a group that does not exist, so nothing is ever called.
---
# edit: /metadata/labels/team "blue"
apiVersion: v1
kind: Namespace
metadata:
  name: UNIQUE
  labels: {team: red}
---
# edit: /data/mode "slow"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  mode: fast
  shop.conf: |
    listen 8080;
---
# edit: /data/password "Q0FOQVJZLTI="
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: CANARY-1}
---
# edit: /automountServiceAccountToken true
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
automountServiceAccountToken: false
---
# edit: /spec/ports/0/targetPort 9090
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
---
# edit: /spec/containers/0/image "shop:2"
apiVersion: v1
kind: Pod
metadata: {name: toolbox}
spec:
  containers:
    - {name: main, image: "shop:1"}
---
# edit: /template/spec/containers/0/image "shop:2"
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template:
  spec:
    containers:
      - {name: main, image: "shop:1"}
---
# edit: /spec/template/spec/containers/0/image "shop:2"
apiVersion: v1
kind: ReplicationController
metadata: {name: legacy}
spec:
  template:
    metadata:
      labels: {app: legacy}
    spec:
      containers:
        - {name: main, image: "shop:1"}
---
# edit: /spec/capacity/storage "2Gi"
apiVersion: v1
kind: PersistentVolume
metadata: {name: UNIQUE}
spec:
  capacity: {storage: 1024Mi}
  accessModes: [ReadWriteOnce]
  csi: {driver: UNIQUE.example.test, volumeHandle: one}
---
# The spec of an unbound claim cannot be changed.
# edit: /metadata/labels/backup "never"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: {backup: daily}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 0.5Gi}
---
# edit: /spec/limits/0/max/storage "20Gi"
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec:
  limits:
    - type: PersistentVolumeClaim
      max: {storage: 10240Mi}
    - type: Container
      default: {cpu: 0.5}
---
# edit: /spec/hard/services.loadbalancers "9"
apiVersion: v1
kind: ResourceQuota
metadata: {name: quota}
spec:
  hard: {services.loadbalancers: 2}
---
# edit: /spec/template/spec/containers/0/env/0/value "slow"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      containers:
        - name: main
          image: shop:1
          args: []
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: MODE, value: fast}
            - {name: EMPTY, value: ""}
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          resources:
            requests: {cpu: 0.1, memory: 0.125Gi}
            limits: {cpu: 1000m, memory: 1024Mi}
          readinessProbe:
            httpGet: {port: http}
            initialDelaySeconds: 0
          volumeMounts:
            - {name: settings, mountPath: /etc/shop, readOnly: false}
      volumes:
        - name: settings
          configMap: {name: settings, defaultMode: 0440}
---
# edit: /spec/template/spec/containers/0/image "db:2"
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - {name: main, image: "db:1"}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1024Mi}
---
# edit: /spec/template/spec/tolerations/0/effect "NoExecute"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      hostNetwork: false
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - {name: main, image: agent}
---
# edit: /spec/replicas 2
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: cache}
spec:
  replicas: 1
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
        - {name: main, image: "cache:1"}
---
# edit: /spec/backoffLimit 5
apiVersion: batch/v1
kind: Job
metadata: {name: import}
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: "shop:1"}
---
# edit: /spec/schedule "@monthly"
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: 0 3 29 2 *
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - {name: main, image: "shop:1"}
---
# edit: /spec/maxReplicas 9
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 3
  behavior:
    scaleDown: {stabilizationWindowSeconds: 60}
---
# edit: /spec/maxUnavailable 2
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 50%
  selector:
    matchLabels: {app: web}
---
# edit: /spec/rules/0/http/paths/0/path "/other"
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  rules:
    - host: shop.example.test
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: web, port: {number: 80}}
---
# edit: /spec/parameters/name "private"
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: UNIQUE}
spec:
  controller: example.test/ingress
  parameters: {apiGroup: example.test, kind: Parameters, name: public}
---
# edit: /spec/ingress/0/ports/0/port 9090
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector: {}
  ingress:
    - ports:
        - port: 8080
---
# edit: /rules/0/verbs/0 "delete"
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
---
# edit: /subjects/0/name "other"
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects:
  - {kind: ServiceAccount, name: web}
  - {kind: Group, name: UNIQUE}
---
# edit: /rules/0/resources/0 "pods"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: UNIQUE}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
# edit: /subjects/0/name "other"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: UNIQUE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: UNIQUE}
subjects:
  - {kind: ServiceAccount, name: web, namespace: UNIQUE, apiGroup: ""}
---
# edit: /allowVolumeExpansion false
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: UNIQUE}
provisioner: UNIQUE.example.test
allowVolumeExpansion: true
---
# edit: /spec/podInfoOnMount false
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: UNIQUE.example.test}
spec: {podInfoOnMount: true}
---
# edit: /description "Other"
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: UNIQUE}
value: 1000
globalDefault: false
description: The shop
---
# edit: /overhead/podFixed/cpu "1"
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: UNIQUE}
handler: sandbox
overhead:
  podFixed: {cpu: 0.25}
---
# edit: /webhooks/0/timeoutSeconds 9
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: UNIQUE}
webhooks:
  - name: check.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    clientConfig:
      service: {name: absent, namespace: UNIQUE}
    rules:
      - {apiGroups: [nothing.example.test], apiVersions: [v1], operations: [CREATE], resources: [nothings]}
---
# edit: /webhooks/0/rules/0/operations/0 "UPDATE"
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: UNIQUE}
webhooks:
  - name: change.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: absent, namespace: UNIQUE}
    rules:
      - {apiGroups: [nothing.example.test], apiVersions: [v1], operations: [CREATE], resources: [nothings]}
---
# edit: /spec/validations/0/message "Other"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: UNIQUE}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [nothing.example.test], apiVersions: [v1], operations: [CREATE], resources: [nothings]}
  validations:
    - {expression: "true", message: Never shown}
---
# edit: /spec/names/shortNames/0 "g-UNIQUE"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.UNIQUE.example.test}
spec:
  group: UNIQUE.example.test
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets, shortNames: [gadget-UNIQUE]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                colour: {type: string, default: red}
---
# edit: /spec/size 2
apiVersion: UNIQUE.example.test/v1
kind: Gadget
metadata: {name: one}
spec: {size: 1}
