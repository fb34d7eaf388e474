image:
  # No image is published. Build one with `make docker`, and name it here.
  repository: localhost/pinfold
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's configuration file: cpuDeviceMode, groupBy, reservedCPUs, sharedCPUs, allocator,
# fullPhysicalCPUsOnly, separateCoreTypes, separateIsolatedCPUs, publishNodeAllocatableResourceMapping,
# singleNUMANode, quietCPUs, quietExempt, allowedGovernors, allowedFrequencies, minWakeLatency,
# offerMemory, reservedMemory, hugepagesOnDemand, healthPolicy, cacheClaimWays, cacheClaimGroups,
# sharedBandwidth, manageRDT, rdtOnly, mountResctrl, resctrlMountOptions, hwdrc, rdtGroupFallback,
# rdtGroupNamespaces, claimMetrics, sysfsOverlay, kubeconfig.
config: {}
exposePCIeRoots: false
logLevel: 2
# More flags for the agent. They beat `config`.
extraArgs: []
# Volumes of the agent's pod and mounts of its container, for the files that settings name.
extraVolumes: []
extraVolumeMounts: []
# The kubelet's --root-dir.
kubeletRootDir: /var/lib/kubelet
# Where nodes have resctrl. With RDT on, the agent mounts the directory above it.
resctrlDir: /sys/fs/resctrl
# Health checks and metrics, on the node's own network. The default is clear of Kubernetes' own ports, of
# the range that Prometheus exporters share out, and of NodePorts.
port: 10472

# The init container that turns on NRI and CDI in containerd. It is privileged.
setupRuntime:
  enabled: true
  # Has the runtime refuse new containers while the agent is away.
  requirePlugin: false
  # For both, empty leaves the choice to `pinfold setup-runtime`.
  containerdConfig: ""
  restartCommand: ""

# The key of a taint that new nodes carry, and that the agent removes once it is ready.
startupTaint: ""
# Mounts the kubelet's DRA checkpoint, which names dra-driver-cpu's claims.
takeover: true
# The first step of uninstalling: the agent lets go of the node's containers.
retire: false

# Other settings for some nodes, chosen by the value of one label. All other nodes get the settings above.
nodePools:
  label: ""
  # NAME: {labelValues: [...]}, with any of config, exposePCIeRoots, logLevel, extraArgs, extraVolumes,
  # extraVolumeMounts, kubeletRootDir, port, setupRuntime and resources.
  pools: {}

# Keeps other containers off claimed CPUs while no agent answers.
standby:
  resources:
    requests:
      cpu: 10m
      memory: 20Mi

# Does what needs the whole cluster. Claims are served without it, except for hugepages on demand.
controller:
  enabled: true
  replicas: 1
  # Health checks and metrics.
  port: 10473
  hostNetwork: false
  resources:
    requests:
      cpu: 50m
      memory: 96Mi
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# The controller evicts pods of lower priority for one that waits for their devices. See docs/guides/preemption.md.
preemption:
  enabled: true

patches:
  # Other DRA drivers whose devices a ResourceSlicePatch may label, rank and shrink, such as gpu.nvidia.com.
  # See docs/reference/other-drivers.md.
  foreignDrivers: []

# Webhooks that the controller serves. See docs/guides/admission.md.
admission:
  # Gives claims to annotated pods, and to Guaranteed pods in labelled namespaces.
  pinPods: false
  # For a pod that requests less than it claims: raise its requests, warn, deny or ignore.
  uncoveredClaims: raise
  # Installs and enforces ClaimQuotas.
  claimQuotas: false
  # With pinPods, claimQuotas, warn or deny, this replaces controller.replicas.
  replicas: 2
  # 0 means 9443. With controller.hostNetwork it means 10474, unless pinPods, claimQuotas, warn or deny is on.
  port: 0
  # Besides kube-system and the release's own.
  exemptNamespaces: []
  # Without either of these, the webhooks answer whoever reaches their port. See docs/reference/security.md.
  # The API servers' addresses, for a NetworkPolicy.
  callerCIDRs: []
  # The authority, in PEM, and the common name of the certificate that the API servers present.
  clientCA: ""
  clientName: ""

# With RDT on: the namespace rc-config, for the ConfigMaps. Helm leaves it at an uninstall.
rcConfigNamespace:
  create: true
deviceClass:
  # Turn off while another release owns the DeviceClass dra.cpu.
  create: true
admissionPolicy:
  # Confines each agent's writes to its own node.
  create: true
flowSchema:
  # Gives Pinfold's requests their priority levels in the API server.
  create: true
podMonitor:
  create: false
  interval: 30s
  labels: {}
dashboard:
  # A ConfigMap for Grafana's sidecar, labelled grafana_dashboard=1. It also turns on config.claimMetrics, unless you
  # set that: whoever reaches a node can then read the names of its claims.
  create: false
  # Empty means the release's.
  namespace: ""
  labels: {}
  annotations: {}

# Where pods cannot use the `kubernetes` Service.
apiServer:
  host: ""
  port: 6443

# No CPU limit: a throttled agent answers the runtime late, and is disconnected.
resources:
  requests:
    cpu: 100m
    memory: 96Mi
# Capabilities for the agent. Kernels before 5.7 need SYS_ADMIN to lift a pod's CPU quota.
addCapabilities: []
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
# On how many nodes of a pool a rollout replaces the agent at once.
maxUnavailable: 1
podLabels: {}
podAnnotations: {}
