"""Every named reason in conditions, Events and RunnerJobs. Programs match on these, so a name never changes."""

from dataclasses import dataclass
from enum import StrEnum

_MAX_MESSAGE = 1000  # Events allow 1,024 bytes


class Reason(StrEnum):
    meaning: str

    def __new__(cls, value: str, meaning: str) -> "Reason":
        member = str.__new__(cls, value)
        member._value_ = value
        member.meaning = meaning
        return member

    READY = "Ready", "The pool can start runners."
    CONNECTED = "Connected", "GitHub accepts the credential."
    CONNECTING = "Connecting", "The first calls to GitHub are under way."
    INVALID_SPEC = "InvalidSpec", "The pool's spec cannot be used; the message names the field."
    SECRET_MISSING = "SecretMissing", "The Secret named by `github.secretName` does not exist."
    SECRET_INVALID = "SecretInvalid", "The Secret lacks a key, or a value cannot be read."
    CREDENTIAL_REFUSED = "CredentialRefused", "GitHub does not accept the token or the App's key."
    APP_NOT_INSTALLED = "AppNotInstalled", "The GitHub App is not installed on the organization or repository."
    PERMISSION_MISSING = "PermissionMissing", "The credential lacks a permission, or `github.url` does not exist."
    RUNNER_GROUP_NOT_FOUND = "RunnerGroupNotFound", "The organization has no runner group of that name."
    REPOSITORY_UNREADABLE = "RepositoryUnreadable", "The jobs of a repository cannot be listed; others are served."
    RATE_LIMITED = "RateLimited", "GitHub told the operator to wait."
    GITHUB_UNAVAILABLE = "GitHubUnavailable", "GitHub does not answer, or answers with errors."
    DRAINING = "Draining", "The pool is being deleted or uninstalled: running jobs finish, and no pod starts."

    NO_JOBS = "NoJobs", "No job waits for this pool."
    POOL_FULL = "PoolFull", "The pool has `maxRunners` pods."
    RUNNERS_STARTING = "RunnersStarting", "Pods are on their way."
    AWAITING_ASSIGNMENT = "AwaitingAssignment", "Runners are idle, and GitHub has yet to hand them the jobs."
    REGISTRATION_PACED = "RegistrationPaced", "As many pods are starting as GitHub lets register in ten minutes."
    BUDGET_SPENT = "BudgetSpent", "The pool, or a repository on it, has used up a monthly limit."
    REPOSITORY_LIMIT = "RepositoryLimit", "The repository has `budget.perRepository.maxRunners` jobs on the pool."
    NO_MATCHING_POOL = "NoMatchingPool", "From `why`: no pool serves the job's repository and labels."
    JUST_QUEUED = "JustQueued", "From `why`: the pool's status does not show the job yet."
    NOT_QUEUED = "NotQueued", "From `why`: the operator knows of no such job."
    OPERATOR_DOWN = "OperatorDown", "From `why`: no operator is active in the namespace."
    UNSCHEDULABLE = "Unschedulable", "No node fits the pod; the message is the scheduler's."

    POD_CREATED = "PodCreated", "A runner pod was created."
    POD_REFUSED = "PodRefused", "The API server refused the pod: a quota, an admission rule or a bad `podTemplate`."
    IMAGE_PULL_FAILED = "ImagePullFailed", "An image of the pod cannot be pulled."
    POD_FAILED = "PodFailed", "A container failed before the runner registered."
    START_TIMED_OUT = "StartTimedOut", "The pod had a node for an hour and still did not run."
    REGISTRATION_FAILED = "RegistrationFailed", "The pod ran, but could not register with GitHub."
    RUNNER_EXITED = "RunnerExited", "The runner ended without having had a job."
    RUNNER_OUTDATED = "RunnerOutdated", "GitHub refuses the runner's version."
    GPU_UNHEALTHY = "GpuUnhealthy", "`nvidia-smi` failed, or showed too few or damaged GPUs. New pods avoid that node."
    DRIVER_TOO_OLD = "DriverTooOld", "A node's driver is below `gpuCheck.minDriverVersion`. New pods avoid that node."
    PLACEMENT_EXHAUSTED = "PlacementExhausted", "A placement gave no node in time, so the next is tried."
    VOLUME_UNAVAILABLE = "VolumeUnavailable", "A cache volume held a pod up, so the pod starts without it."
    VOLUME_REMOVED = "VolumeRemoved", "A cache volume was unused for a week, or is one too many."
    NOT_NEEDED = "NotNeeded", "The pool has more runners than jobs."
    SPEC_CHANGED = "SpecChanged", "A runner without a job is replaced, because it is a day old or its pool changed."
    NODE_CORDONED = "NodeCordoned", "A runner without a job leaves a node that is being drained."
    RUNNER_NOT_LISTED = "RunnerNotListed", "GitHub no longer lists an idle runner, or lists it as offline."
    JOB_NOT_ASSIGNED = (
        "JobNotAssigned",
        "GitHub gave a matching job to no idle runner, so the job is set aside a while.",
    )
    RUNNER_HUNG = "RunnerHung", "The runner did not exit after its job."
    JOB_ENDED = "JobEnded", "The runner's job is over."
    POD_HELD = "PodHeld", "A pod is kept after its job, for debugging."

    LABELS_OVERLAP = "LabelsOverlap", "Several pools have one label; the message names the one that wins."
    FORKS_INHERIT_IDENTITY = "ForksInheritIdentity", "Pull requests from forks run as the pool's service account."
    SHARING_APPROXIMATE = "SharingApproximate", "Runners cannot be reserved for the repository whose turn it is."
    PRICE_MISSING = "PriceMissing", "The pool limits cost, but some of its pods have no price and count as free."
    DOCKER_ON_ANY_NODE = "DockerOnAnyNode", "A privileged runner may land on a node that other workloads use too."
    FORKS_GET_DOCKER = "ForksGetDocker", "Pull requests from forks get a privileged Docker daemon."

    NETWORK_POLICY_ENFORCED = "NetworkPolicyEnforced", "A runner could not reach a port that the policy forbids."
    NETWORK_POLICY_IGNORED = "NetworkPolicyIgnored", "A runner reached such a port, so forks need `allowForks: true`."

    NOT_EXPOSED = "NotExposed", "No untrusted privileged job has had a node or a volume that the pool used."
    RUNS_UNTRUSTED_JOBS = "RunsUntrustedJobs", "A privileged pool runs untrusted jobs, so it writes its own scope."
    MACHINES_EXPOSED = "MachinesExposed", "On the nodes and volumes named, trusted jobs write only the pool's scope."

    TRUSTED = "Trusted", "The job may write the repository's trusted scope."
    UNTRUSTED = "Untrusted", "The job writes only a scope of its own, or its pool's."
    UNIDENTIFIED = "Unidentified", "GitHub did not confirm which job the runner has, so it got no cache."
    JOB_REFUSED = "JobRefused", "The pool refuses forks or untrusted jobs, or a fork's pod has no NetworkPolicy."
    RUNNING = "Running", "The job has not ended."
    SUCCEEDED = "Succeeded", "The job passed."
    STEP_FAILED = "StepFailed", "The job failed by itself."
    CANCELLED = "Cancelled", "GitHub cancelled the job, which it also does when a `timeout-minutes` of its own passes."
    TIMED_OUT = "TimedOut", "GitHub ended the job after 360 minutes, the default of `timeout-minutes`."
    JOB_TOO_LONG = "JobTooLong", "The job passed the pool's `budget.maxJobDuration`."
    OUT_OF_MEMORY = (
        "OutOfMemory",
        "The job's container, or one that it started, ran out of memory.",
    )
    EVICTED = "Evicted", "The kubelet evicted the pod, usually for filling its disk."
    PREEMPTED = "Preempted", "The node was shut down, as a spot node is, or the pod made way for a more important one."
    NODE_LOST = "NodeLost", "The node stopped answering, or was deleted."
    POD_DELETED = "PodDeleted", "Somebody else deleted the pod during the job."
    RERUN_PENDING = "RerunPending", "The lost job is run again once the rest of its run has ended."
    RERUN_REQUESTED = "RerunRequested", "The lost job's run has a new attempt."
    RERUN_SKIPPED = "RerunSkipped", "The lost job is not run again; the message says why."
    NO_RESULT = "NoResult", "GitHub never said how the job ended."


@dataclass(frozen=True, slots=True)
class Cause:
    """A reason, and a sentence for a person that says what happened and what to do."""

    reason: Reason
    message: str

    def __post_init__(self) -> None:
        shortened = self.message.encode(errors="replace")[:_MAX_MESSAGE].decode(errors="ignore")
        object.__setattr__(self, "message", shortened)


MACHINE_TAKEN = (Reason.PREEMPTED, Reason.NODE_LOST)  # not a pod that a person deleted
