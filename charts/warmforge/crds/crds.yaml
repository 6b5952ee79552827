apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runnerpools.warmforge.dev
spec:
  group: warmforge.dev
  scope: Namespaced
  names:
    kind: RunnerPool
    plural: runnerpools
    singular: runnerpool
    shortNames:
    - rpool
    categories:
    - warmforge
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Queued
      type: integer
      jsonPath: .status.queuedJobs
    - name: Starting
      type: integer
      jsonPath: .status.startingRunners
    - name: Idle
      type: integer
      jsonPath: .status.idleRunners
    - name: Busy
      type: integer
      jsonPath: .status.busyRunners
    - name: Max
      type: integer
      jsonPath: .spec.maxRunners
    - name: Volumes
      type: integer
      jsonPath: .status.volumes
      priority: 1
    - name: Waiting for
      type: string
      jsonPath: .status.conditions[?(@.type=="JobsWaiting")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        description: A kind of machine that GitHub Actions jobs can ask for by label.
        properties:
          spec:
            properties:
              github:
                properties:
                  url:
                    description: An organization or one repository, on github.com, ghe.com or GitHub Enterprise Server.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: write the address of an organization or a repository, such as https://github.com/acme
                      rule: self.matches(r'^(?i)https?://[a-z0-9.-]+(:[0-9]+)?/[A-Za-z0-9_][A-Za-z0-9_-]{0,99}(/(?:[A-Za-z0-9._-]{3,100}|[A-Za-z0-9_-][A-Za-z0-9._-]?|\.[A-Za-z0-9_-])(\.git)?)?/?$')
                    - message: 'enterprises are not supported: name an organization'
                      rule: '!self.matches(''^[^/]*//[^/]*/enterprises/'')'
                  secretName:
                    description: A Secret in this namespace with `github_token`, or with `github_app_id` and `github_app_private_key`
                      (and optionally `github_app_installation_id`). Add `webhook_secret` to accept webhooks.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: 'write a Kubernetes name: lower-case letters, digits, ''-'' and ''.'''
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  apiUrl:
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: write the root of the REST API, such as https://ghes.example.com/api/v3
                      rule: self.matches(r'^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~/-]*)?$')
                    description: 'The root of the REST API. Default: worked out from `url`.'
                  repositories:
                    description: 'Start runners only for jobs of these repositories. Default: all that the credential can
                      see. This is not access control: use a runner group for that.'
                    items:
                      maxLength: 140
                      type: string
                      x-kubernetes-validations:
                      - message: write a repository's name, such as app or acme/app
                        rule: self.matches(r'^([A-Za-z0-9_][A-Za-z0-9_-]{0,99}/)?(?:[A-Za-z0-9._-]{3,100}|[A-Za-z0-9_-][A-Za-z0-9._-]?|\.[A-Za-z0-9_-])(\.git)?$')
                    maxItems: 500
                    type: array
                  runnerGroup:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: 'The organization''s runner group that runners join. Default: its default group.'
                  pollInterval:
                    default: 10s
                    description: How often to ask GitHub for queued jobs. Stretched while webhooks arrive, and to stay inside
                      rate limits.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration such as 30s, 5m or 1h30m
                      rule: self.matches(r'^([0-9]{1,6}(s|m|h))+$')
                    - message: must be longer than zero
                      rule: self.matches('[1-9]')
                required:
                - url
                - secretName
                type: object
                description: Whose jobs to run.
              labels:
                description: 'What workflows write in `runs-on`. A job must name at least one of them. Default: the pool''s
                  name.'
                items:
                  maxLength: 256
                  type: string
                  x-kubernetes-validations:
                  - message: write one label, with no comma and no space at either end
                    rule: self.matches(r'^[^\s,]([^,]*[^\s,])?$')
                maxItems: 64
                type: array
              defaultLabels:
                default: true
                description: Whether runners also register as `self-hosted`, `linux` and `x64` or `arm64`.
                type: boolean
              architecture:
                enum:
                - amd64
                - arm64
                type: string
                description: Use only nodes of this architecture. Unset, any node serves and runners are labelled `x64`.
              image:
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: write an image reference, such as ubuntu:24.04
                  rule: self.matches(r'^\S+$')
                description: 'The image that jobs run in. It needs glibc, bash, tar and OpenSSL. Default: the official runner
                  image.'
              resources:
                properties:
                  cpu:
                    minimum: 0.001
                    pattern: ^([0-9]*[1-9][0-9]*(\.[0-9]+)?|[0-9]*\.[0-9]*[1-9][0-9]*)m?$
                    x-kubernetes-preserve-unknown-fields: true
                    description: Cores, such as 30, 0.5 or 500m.
                  memory:
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi
                      rule: self.matches(r'^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$')
                    - message: must be more than zero
                      rule: self.matches('[1-9]')
                    description: Memory, such as 110Gi.
                  gpu:
                    default: 0
                    description: GPUs. Also tolerates their nodes' usual taint.
                    maximum: 64
                    minimum: 0
                    type: integer
                    format: int64
                  gpuResourceName:
                    default: nvidia.com/gpu
                    description: What `gpu` counts, such as `nvidia.com/mig-1g.10gb` or `amd.com/gpu`.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: write an extended resource's name, such as amd.com/gpu
                      rule: self.matches(r'^[a-z0-9.-]+/[A-Za-z0-9._+-]+$')
                  disk:
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi
                      rule: self.matches(r'^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$')
                    - message: must be more than zero
                      rule: self.matches('[1-9]')
                    description: The node's disk that a job may fill, its workspace included. The pod is evicted beyond that
                      plus 5Gi, and 10Gi for each of `cache.directories`.
                type: object
                description: 'The machine that a job gets: requests equal limits. Default: no request and no limit.'
              maxRunners:
                default: 4
                description: The most pods at once. 0 pauses the pool; running jobs finish.
                maximum: 10000
                minimum: 0
                type: integer
                format: int64
              minIdleRunners:
                default: 0
                description: Runners kept registered and waiting, so that a job starts at once.
                maximum: 10000
                minimum: 0
                type: integer
                format: int64
              schedules:
                description: Idle runners by time of week. The first period that holds replaces `minIdleRunners`.
                items:
                  properties:
                    days:
                      description: 'The days on which the period starts. Default: every day.'
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      type: array
                    start:
                      default: 00:00
                      description: When it starts.
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: write a time in quotes, such as "08:00" or "24:00"
                        rule: self.matches(r'^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                    end:
                      default: '24:00'
                      description: When it ends; on the next day, unless that is later than `start`.
                      maxLength: 5
                      type: string
                      x-kubernetes-validations:
                      - message: write a time in quotes, such as "08:00" or "24:00"
                        rule: self.matches(r'^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                    timeZone:
                      default: UTC
                      description: A name from the IANA database, such as `Europe/Berlin`.
                      maxLength: 64
                      type: string
                    minIdleRunners:
                      description: Replaces the pool's `minIdleRunners` meanwhile, within `maxRunners`.
                      maximum: 10000
                      minimum: 0
                      type: integer
                      format: int64
                  required:
                  - minIdleRunners
                  type: object
                maxItems: 32
                type: array
              budget:
                properties:
                  gpuHoursPerMonth:
                    maximum: 1000000000000.0
                    minimum: 0
                    type: number
                    description: GPU-hours in a calendar month, in UTC.
                  costPerMonth:
                    maximum: 1000000000000.0
                    minimum: 0
                    type: number
                    description: Money in a calendar month, at the placements' `pricePerHour`.
                  maxJobDuration:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration such as 30s, 5m or 1h30m
                      rule: self.matches(r'^([0-9]{1,6}(s|m|h))+$')
                    - message: must be longer than zero
                      rule: self.matches('[1-9]')
                    description: A job that runs longer is ended, and fails. The other limits end no job.
                  perRepository:
                    properties:
                      gpuHoursPerMonth:
                        maximum: 1000000000000.0
                        minimum: 0
                        type: number
                        description: GPU-hours in a calendar month, in UTC.
                      costPerMonth:
                        maximum: 1000000000000.0
                        minimum: 0
                        type: number
                        description: Money in a calendar month, at the placements' `pricePerHour`.
                      maxRunners:
                        maximum: 10000
                        minimum: 1
                        type: integer
                        description: The most jobs at once.
                        format: int64
                    type: object
                    description: Limits that each repository has on this pool. They count its jobs' time, and no starting
                      or idle time.
                type: object
                description: Limits on spending. A spent budget stops new pods, and ends no job.
              placements:
                description: 'Kinds of node, tried in order. Default: any node that fits.'
                items:
                  properties:
                    name:
                      description: Shown in status, Events and RunnerJobs.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: 'write a Kubernetes name: lower-case letters, digits, ''-'' and ''.'''
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: Labels of the nodes to use.
                      type: object
                    tolerations:
                      description: Taints of those nodes, written as a pod's tolerations.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 32
                      type: array
                    spot:
                      default: false
                      description: Whether the cloud may take these nodes back. Pods for the re-run of a lost job avoid such
                        placements.
                      type: boolean
                    pricePerHour:
                      maximum: 1000000000000.0
                      minimum: 0
                      type: number
                      description: What one runner costs here, in your currency, for budgets and reports. Divide a node's
                        price by the runners that it holds.
                    fallbackAfter:
                      maxLength: 24
                      type: string
                      x-kubernetes-validations:
                      - message: write a duration such as 30s, 5m or 1h30m
                        rule: self.matches(r'^([0-9]{1,6}(s|m|h))+$')
                      - message: must be longer than zero
                        rule: self.matches('[1-9]')
                      description: 'How long a pod may wait for a node before the next placement is tried. Default: 5m, and
                        20m for the last.'
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              lostJobReruns:
                default: 1
                description: 'How often a run is repeated after it lost a job to preemption or node failure. An App needs
                  Actions: write for it.'
                maximum: 10
                minimum: 0
                type: integer
                format: int64
              cache:
                properties:
                  compiler:
                    default: ccache
                    description: Which tool keeps the results of C, C++ and CUDA compiles. `sccache` also keeps Rust's. `none`
                      leaves compilers alone.
                    enum:
                    - ccache
                    - sccache
                    - none
                    type: string
                  relocatable:
                    default: false
                    description: Whether compiles get paths inside the checkout as relative ones, so that a checkout elsewhere
                      hits. This changes `__FILE__` and debug information.
                    type: boolean
                  volume:
                    properties:
                      enabled:
                        default: true
                        description: Whether each pod gets a cache volume.
                        type: boolean
                      size:
                        default: 100Gi
                        description: The size of new volumes.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi
                          rule: self.matches(r'^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$')
                        - message: must be more than zero
                          rule: self.matches('[1-9]')
                      maxCount:
                        default: 8
                        description: The most volumes to keep. Pods beyond that start without one.
                        maximum: 1000
                        minimum: 0
                        type: integer
                        format: int64
                      storageClassName:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: 'write a Kubernetes name: lower-case letters, digits, ''-'' and ''.'''
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        description: 'The class of new volumes; it should bind with `WaitForFirstConsumer`. Default: the cluster''s
                          default class.'
                    type: object
                    description: Persistent volumes, one per pod, reused warmest first.
                  directories:
                    default:
                    - ~/.cache/bazel-repository
                    - ~/.cache/pip
                    description: Folders of downloads, restored before a job and saved after it under the cache's trust rules.
                      A list replaces the default.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: write a path that starts with ~/ or /, such as ~/.cache/pip, with no space and no ..
                        rule: self.matches(r'^~?(/\.?[A-Za-z0-9_@+-][A-Za-z0-9._@+-]*)+/?$')
                    maxItems: 16
                    type: array
                type: object
                description: The build cache.
              trust:
                properties:
                  events:
                    default:
                    - push
                    - schedule
                    description: Events whose jobs may write the trusted scope.
                    items:
                      enum:
                      - push
                      - schedule
                      - workflow_dispatch
                      - merge_group
                      - release
                      - create
                      type: string
                    maxItems: 16
                    type: array
                  branches:
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: write a name, with * or ** as its only wildcards and no spaces
                        rule: self.matches(r'^[^\s?\[\]!]+$')
                      - message: leave out refs/heads/ and refs/tags/
                        rule: '!self.startsWith(''refs/'')'
                    maxItems: 64
                    type: array
                    description: 'Patterns of trusted branches; `*` stops at `/`, `**` does not. Default: the repository''s
                      default branch.'
                  tags:
                    description: Patterns of trusted tags. Whoever can push such a tag can write the trusted scope.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: write a name, with * or ** as its only wildcards and no spaces
                        rule: self.matches(r'^[^\s?\[\]!]+$')
                      - message: leave out refs/heads/ and refs/tags/
                        rule: '!self.startsWith(''refs/'')'
                    maxItems: 64
                    type: array
                  allowForks:
                    type: boolean
                    description: 'Whether pull requests from forks may run. A refused job fails before its first step. Default:
                      only where the NetworkPolicy is enforced, and never in a Docker pool.'
                  refuseUntrusted:
                    default: false
                    description: Whether only trusted jobs may run, whatever `allowForks` says. A Docker pool writes the trusted
                      scope only with this.
                    type: boolean
                  writeOnly:
                    properties:
                      refs:
                        description: Patterns of full refs, such as `refs/tags/v*`.
                        items:
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - message: write a full ref, such as refs/tags/v* or refs/heads/nightly
                            rule: self.matches(r'^refs/[^\s?\[\]!]+$')
                        maxItems: 64
                        type: array
                      workflows:
                        description: Patterns of workflow files, such as `.github/workflows/nightly.yml` or `nightly.yml`.
                          For a reusable workflow, name its caller.
                        items:
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - message: write a name, with * or ** as its only wildcards and no spaces
                            rule: self.matches(r'^[^\s?\[\]!]+$')
                        maxItems: 64
                        type: array
                    type: object
                    description: Builds that read nothing from the cache and still fill it, such as releases and nightlies.
                type: object
                description: Which jobs may run, and which may write the cache that all others read.
              docker:
                properties:
                  enabled:
                    default: false
                    description: 'Whether jobs get a Docker daemon. It is privileged, so a job can take over its node: each
                      runner gets a node to itself, forks are refused unless `trust.allowForks` is true, and the pool writes
                      the trusted scope only with `trust.refuseUntrusted`.'
                    type: boolean
                  image:
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: write an image reference, such as ubuntu:24.04
                      rule: self.matches(r'^\S+$')
                    description: 'The daemon''s image, which also lends jobs its `docker` client. For GPUs it needs the NVIDIA
                      Container Toolkit. Default: the chart''s `dockerImage`.'
                  registryMirrors:
                    description: Mirrors of Docker Hub, tried in order.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: write an address such as https://mirror.example.com
                        rule: self.matches(r'^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/\S*)?$')
                    maxItems: 8
                    type: array
                  daemonConfig:
                    type: object
                    description: Further keys of `daemon.json`, such as `insecure-registries` or `bip`.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: A Docker daemon for `docker` commands, `container:` jobs and `services:`.
              gpuCheck:
                properties:
                  enabled:
                    default: true
                    description: Whether a pod's NVIDIA GPUs must pass a check with `nvidia-smi` before its runner registers.
                    type: boolean
                  minDriverVersion:
                    maxLength: 17
                    type: string
                    x-kubernetes-validations:
                    - message: write a version in quotes, such as "570" or "570.86.15"
                      rule: self.matches(r'^[0-9]{1,5}(\.[0-9]{1,5}){0,2}$')
                    description: The oldest driver that passes, such as `"570.86"`.
                type: object
                description: What a pod's GPUs must pass before it takes a job.
              debug:
                properties:
                  hold:
                    default: Never
                    description: When to keep a pod after its job, for `warmforge shell`. A held pod keeps its machine, and
                      counts towards `maxRunners`.
                    enum:
                    - Never
                    - OnFailure
                    - Always
                    type: string
                  holdFor:
                    default: 2h
                    description: How long, up to 24h.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration from 1s to 24h, such as 30m
                      rule: self.matches(r'^([0-9]{1,6}(s|m|h))+$') && duration(self) > duration('0s') && duration(self) <=
                        duration('86400s')
                type: object
                description: Keeping pods after their job.
              serviceAccountName:
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: 'write a Kubernetes name: lower-case letters, digits, ''-'' and ''.'''
                  rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                description: The pods' service account, for a cloud's workload identity. Every job on the pool gets that identity,
                  but no Kubernetes token.
              imagePullSecrets:
                description: For the pod's own images, besides the chart's. Jobs cannot read them.
                items:
                  properties:
                    name:
                      description: A Secret of type `kubernetes.io/dockerconfigjson` in this namespace.
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: 'write a Kubernetes name: lower-case letters, digits, ''-'' and ''.'''
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              env:
                description: Variables for the job.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    value:
                      type: string
                      description: Its value. Quote numbers.
                    valueFrom:
                      type: object
                      description: Its source, as in a container. Every job on the pool can read it.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              podTemplate:
                type: object
                description: A partial Pod (`metadata`, `spec`) merged onto the generated one. Lists of named things merge
                  by name; the job's container is `runner`.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - github
            type: object
            x-kubernetes-validations:
            - message: minIdleRunners must not be above maxRunners, which is 4 unless set
              rule: self.minIdleRunners <= self.maxRunners
          status:
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
                format: int64
              queuedJobs:
                default: 0
                description: Jobs in GitHub's queue that count for this pool.
                type: integer
                format: int64
              startingRunners:
                default: 0
                description: Pods that have not registered yet.
                type: integer
                format: int64
              idleRunners:
                default: 0
                description: Runners that wait for a job.
                type: integer
                format: int64
              busyRunners:
                default: 0
                description: Runners with a job.
                type: integer
                format: int64
              volumes:
                default: 0
                description: Cache volumes, in use or free.
                type: integer
                format: int64
              warnings:
                description: Settings that work, but probably not as intended.
                items:
                  properties:
                    reason:
                      description: The kind of warning.
                      type: string
                    message:
                      description: What to know, and what to change.
                      type: string
                  required:
                  - reason
                  - message
                  type: object
                type: array
              conditions:
                description: '`Ready`: the pool can start runners. `GitHubConnected`: its credential works. `JobsWaiting`:
                  what queued jobs wait for. `Exposed`: an untrusted privileged job may have had its nodes or volumes. `NetworkIsolated`:
                  its runners'' NetworkPolicy is enforced; absent until a pod has tried.'
                items:
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        x-kubernetes-validations:
        - rule: self.metadata.name.size() <= 48
          message: a pool's name may have 48 characters at most; put a longer label in spec.labels
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runnerjobs.warmforge.dev
spec:
  group: warmforge.dev
  scope: Namespaced
  names:
    kind: RunnerJob
    plural: runnerjobs
    singular: runnerjob
    shortNames:
    - rjob
    categories:
    - warmforge
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Repository
      type: string
      jsonPath: .spec.repository
    - name: Job
      type: string
      jsonPath: .spec.jobName
    - name: Result
      type: string
      jsonPath: .status.reason
    - name: Seconds
      type: integer
      jsonPath: .status.durationSeconds
    - name: Hit rate
      type: string
      jsonPath: .status.cache.hitRate
    - name: Pool
      type: string
      jsonPath: .spec.pool
      priority: 1
    - name: Scope
      type: string
      jsonPath: .status.cache.scope
      priority: 1
    - name: Node
      type: string
      jsonPath: .status.node
      priority: 1
    - name: URL
      type: string
      jsonPath: .spec.url
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        description: The record of one GitHub Actions job that a pool ran.
        properties:
          spec:
            properties:
              pool:
                description: The pool that ran the job.
                type: string
              pod:
                description: The pod, which is also the runner's name on GitHub.
                type: string
              repository:
                description: Owner and name, in lower case.
                type: string
              runId:
                type: integer
                description: GitHub's id of the workflow run.
                format: int64
              runAttempt:
                type: integer
                description: 1, or more for a re-run.
                format: int64
              jobId:
                type: integer
                description: GitHub's id of the job. Unset if GitHub never confirmed which job this was.
                format: int64
              jobName:
                description: The job's name on GitHub.
                type: string
              url:
                description: The job's page on GitHub.
                type: string
              workflow:
                description: The workflow file's path.
                type: string
              event:
                description: What triggered the run.
                type: string
              ref:
                description: The full git ref.
                type: string
              sha:
                description: The commit.
                type: string
            required:
            - pool
            - pod
            type: object
          status:
            properties:
              phase:
                default: Running
                description: '`Completed` once the pod has ended and the result is known.'
                enum:
                - Running
                - Completed
                type: string
              result:
                enum:
                - Succeeded
                - Failed
                - Cancelled
                - Lost
                - Unknown
                type: string
                description: How the job ended. `Lost` means that its machine was taken away.
              reason:
                type: string
                description: The cause in one word.
              message:
                type: string
                description: The cause in a sentence.
              node:
                type: string
                description: The node that it ran on.
              placement:
                type: string
                description: The placement of its pod.
              image:
                type: string
                description: The job's image, by digest.
              resources:
                properties:
                  cpu:
                    minimum: 0.001
                    pattern: ^([0-9]*[1-9][0-9]*(\.[0-9]+)?|[0-9]*\.[0-9]*[1-9][0-9]*)m?$
                    x-kubernetes-preserve-unknown-fields: true
                    description: Cores, such as 30, 0.5 or 500m.
                  memory:
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi
                      rule: self.matches(r'^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$')
                    - message: must be more than zero
                      rule: self.matches('[1-9]')
                    description: Memory, such as 110Gi.
                  gpu:
                    default: 0
                    description: GPUs. Also tolerates their nodes' usual taint.
                    maximum: 64
                    minimum: 0
                    type: integer
                    format: int64
                  gpuResourceName:
                    default: nvidia.com/gpu
                    description: What `gpu` counts, such as `nvidia.com/mig-1g.10gb` or `amd.com/gpu`.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: write an extended resource's name, such as amd.com/gpu
                      rule: self.matches(r'^[a-z0-9.-]+/[A-Za-z0-9._+-]+$')
                  disk:
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi
                      rule: self.matches(r'^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$')
                    - message: must be more than zero
                      rule: self.matches('[1-9]')
                    description: The node's disk that a job may fill, its workspace included. The pod is evicted beyond that
                      plus 5Gi, and 10Gi for each of `cache.directories`.
                type: object
                description: The machine that its pod had.
              gpus:
                type: string
                description: Their model and driver, as the GPU check saw them.
              env:
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    value:
                      type: string
                      description: Its value. Quote numbers.
                    valueFrom:
                      type: object
                      description: Its source, as in a container. Every job on the pool can read it.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                type: array
                description: The pool's variables at the time. Of one from a Secret, only the reference.
              docker:
                type: boolean
                description: True if the job had a Docker daemon.
              volume:
                type: string
                description: The cache volume, if the pod had one.
              queuedAt:
                format: date-time
                type: string
                description: When GitHub created the job.
              startedAt:
                format: date-time
                type: string
                description: When the runner took it.
              finishedAt:
                format: date-time
                type: string
                description: When the runner ended.
              durationSeconds:
                type: integer
                description: From start to finish.
                format: int64
              cost:
                type: number
                description: Its duration at the placement's `pricePerHour`.
              cache:
                properties:
                  scope:
                    type: string
                    description: 'Where the job could write: `trusted`, or its own `pr-`, `ref-` or `run-` scope. Unset if
                      it had no cache.'
                  hits:
                    type: integer
                    description: Over all tools. The job's own code can inflate these counts.
                    format: int64
                  misses:
                    type: integer
                    description: Over all tools.
                    format: int64
                  hitRate:
                    type: string
                    description: Hits among all look-ups, rounded down, such as `99%`.
                  tools:
                    additionalProperties:
                      properties:
                        hits:
                          description: Results that came from the cache.
                          type: integer
                          format: int64
                        misses:
                          description: Results that had to be built.
                          type: integer
                          format: int64
                      required:
                      - hits
                      - misses
                      type: object
                    type: object
                    description: The same for each of `bazel`, `sccache` and `ccache` that the job used.
                type: object
                description: What the job got from the cache.
              conditions:
                description: '`Trusted`: whether the job could write the trusted scope, and why. `Complete`: whether it has
                  ended, and how. `Rerun`: what became of a lost job.'
                items:
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
            type: object
