"""The API group, and the labels and annotations that hold the operator's state."""

GROUP = "warmforge.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

RUNNER_CONTAINER = "runner"
AGENT_CONTAINER = "agent"
COPY_CONTAINER = "copy-runner"
DOCKER_CONTAINER = "docker"
PROXY_CONTAINER = "docker-proxy"
JOB_CONTAINER = "job"
PREFETCH_CONTAINER = "prefetch"
CACHE_VOLUME = "warmforge-cache"
DEFAULT_DOCKER_IMAGE = "docker:29-dind"
OFFICIAL_RUNNER_IMAGE = "ghcr.io/actions/actions-runner:latest"

# Labels.
POOL = f"{GROUP}/pool"
STATE = f"{GROUP}/state"
LEADER = f"{GROUP}/leader"
PRIVILEGED = f"{GROUP}/privileged"  # marks a privileged runner; the chart's own pods avoid its node
# Marks an exposed node, so that the chart's own pods avoid it. A kubelet cannot remove a label with this prefix.
EXPOSED_NODE = "node-restriction.kubernetes.io/warmforge-exposed"

# The ConfigMap that lists the nodes and volumes that an untrusted privileged job may have controlled.
EXPOSED = "warmforge-exposed"

# On a pool.
NETWORK_ISOLATED = "NetworkIsolated"  # a condition
FINALIZER = f"{GROUP}/drain"
DRAIN_UNTIL = f"{GROUP}/drain-until"

# Annotations of a runner pod.
REVISION = f"{GROUP}/revision"
PLACEMENT_REVISION = f"{GROUP}/placement-revision"
REGISTRATION_REVISION = f"{GROUP}/registration-revision"
PLACEMENT = f"{GROUP}/placement"
CREATED = f"{GROUP}/created"
STATE_SINCE = f"{GROUP}/state-since"
RUNNER_ID = f"{GROUP}/runner-id"
JOB_ID = f"{GROUP}/job-id"
JOB_REPORT = f"{GROUP}/job-report"
VERDICT = f"{GROUP}/verdict"
VERDICT_SEAL = f"{GROUP}/verdict-seal"
IMAGE_CHANGE = f"{GROUP}/image-change"
CONTAINER_FAILURE = f"{GROUP}/container-failure"
GPUS = f"{GROUP}/gpus"
AVOIDED_NODES = f"{GROUP}/avoided-nodes"
GPU_COUNT = f"{GROUP}/gpu-count"
PRICE = f"{GROUP}/price-per-hour"
RESERVED_FOR = f"{GROUP}/reserved-for"
HOLD_SECONDS = f"{GROUP}/hold-seconds"
HELD_SINCE = f"{GROUP}/held-since"

# Annotations of a cache volume.
LAST_USED = f"{GROUP}/last-used"
STORED_BYTES = f"{GROUP}/stored-bytes"
