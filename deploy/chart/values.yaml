# hub: the hub, with this cluster as its store.
# ocm: the hub in TALM's place, on an OCM or RHACM hub.
# agent: the agent of this cluster.
mode: hub

image:
  # No image is published. Build one from the Containerfile, and name it here.
  repository: waveguide
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For the modes hub and ocm. There is always one agent.
replicas: 2

hub:
  # The URLs that agents dial. Empty: the Service's name, which works only inside this cluster.
  advertise: []
  service:
    type: ClusterIP
    port: 7443
    annotations: {}
  # The namespaces whose ConfigMaps and Secrets hub templates, GitSources and rollouts may read. They must exist.
  readNamespaces: []
  # Lets GitSources write policies, placements, sites, limits, rollouts and Namespaces, and in readNamespaces also
  # ConfigMaps and Secrets.
  gitSources: false
  # A PersistentVolumeClaim for nodes' images, which every replica can mount. Empty: the hub takes no image.
  imageClaim: ""

ocm:
  # Change nothing, and log what would be done. The account then gets no right to write.
  observe: false
  # The namespaces of the ImageBasedGroupUpgrades that name a pull secret, which the hub then may read.
  secretNamespaces: []

agent:
  # The cluster's name in the fleet.
  name: ""
  # The line that `waveguide token create` printed, or the name of a Secret that has it under the key `token`.
  token: ""
  tokenSecret: ""
  # Replaces the token's addresses.
  hubs: []
  readOnly: false
  # Provide OLM, unless the cluster has it. It needs clusterRole: cluster-admin. Registry flags go in extraArgs.
  olm: false
  # RBAC rules for what your policies name: get, list and watch to judge; create, update, patch and delete to enforce.
  rules: []
  # Instead, the name of a ClusterRole to bind, such as cluster-admin.
  clusterRole: ""
  storageClass: ""
  storage: 1Gi

# "[::]" where pods have only IPv6.
listenAddress: 0.0.0.0

# More arguments, and more environment such as HTTPS_PROXY, or in the mode ocm PRECACHE_IMG and RECOVERY_IMG.
extraArgs: []
env: []
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations: []

# On OpenShift, which assigns its own, set these three to null.
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
