# An image built from the Dockerfile and pushed where the cluster can pull it. Empty: kwota:<appVersion>.
image: ""
imagePullSecrets: []

# Kueue's Configuration file, as text: --set-file config=FILE. Empty: every kind of job that Kwota supports is queued.
config: ""

# One replica leads; the others serve webhooks and stand by.
replicas: 2

# These apply to the pods of the controller, the scheduler and the server. Empty: as in `kwota manifests`.
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Also run the pod scheduler, for pods with `schedulerName: kwota`.
scheduler: false

# Also run `kwota server`, which records history and answers tenants. See docs/server.md.
server: false
serverOnly: false  # run it and nothing else, as beside Kueue
serverApi: true  # the APIService through which commands ask it
serverConfigMap: ""  # beside Kueue, the ConfigMap with its Configuration: kueue-manager-config
history:
  size: 10Gi  # of its volume, which outlives the release
  storageClassName: ""
  fsGroup: 65532  # 0 leaves it to the cluster, as OpenShift requires
  databaseSecret: ""  # a Secret whose key `url` names a PostgreSQL database; then there is no volume
  retention: ""  # such as 400d. Empty: keep everything.
  userLabel: ""

# Have the server host the dashboard, with sign-in by OIDC. The first five are needed. See docs/dashboard.md.
dashboard:
  url: ""  # what people open, such as https://kwota.example.com
  issuerUrl: ""  # the provider that the API server trusts
  clientId: ""
  secret: ""  # a Secret with the keys client-secret and cookie-secret
  proxyImage: ""  # of oauth2-proxy 7.15
  proxyArgs: []
  tlsSecret: ""  # to serve HTTPS from the pod, and not only from your Ingress

# Get the serving certificate from cert-manager. It has no default here, as Kueue's values give this name to a mapping.
# certManager: true

# Add a ServiceMonitor for Prometheus Operator.
serviceMonitor: false

# Add alert rules for Prometheus Operator.
prometheusRule: false

# Labels for those two, if your Prometheus selects by some. kube-prometheus-stack wants `release: ITS-RELEASE-NAME`.
prometheusLabels: {}

# Add a ConfigMap with a dashboard, which the sidecar of Grafana's chart loads.
grafanaDashboard: false

# The values of Kueue's chart are accepted too, and win over those above. docs/install.md lists them. For example:
# controllerManager:
#   hostNetwork: true
#   dnsPolicy: ClusterFirstWithHostNet
#   strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
