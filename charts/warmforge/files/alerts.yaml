# A Prometheus rule file. The chart's PrometheusRule holds the same rules, narrowed to the release's namespace.
groups:
  - name: warmforge
    rules:
      - alert: WarmforgeOperatorDown
        expr: absent(warmforge_operator_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Warmforge operator is active, or Prometheus does not reach it.
          description: Running jobs go on, but no pod starts. Run `warmforge doctor`, and read the operator's log.

      # The reason is left out so that a pool which alternates between two faults still alerts.
      - alert: WarmforgePoolNotReady
        expr: max by (namespace, pool) (warmforge_pool_ready{reason!~"Draining|BudgetSpent"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has had trouble starting runners for 15 minutes.
          description: Run `warmforge status` for the cause and its fix, and `warmforge doctor` to check the setup.

      - alert: WarmforgeJobWaitsLong
        expr: max by (namespace, pool) (warmforge_oldest_wait_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job has waited over an hour for pool {{ $labels.pool }}.
          description: >-
            Run `warmforge status`, or `warmforge why` with the job's URL. Raise maxRunners if the pool is full, or add
            a placement if no node comes.

      - alert: WarmforgeBudgetNearlySpent
        expr: max by (namespace, pool, limit) (warmforge_budget_used_ratio) >= 0.9
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has used {{ $value | humanizePercentage }} of its monthly {{ $labels.limit }}.
          description: >-
            At 100% it starts no pod until next month. Run `warmforge report` to see what spent it, then raise the
            pool's budget or keep fewer idle runners.

      # The operator stops polling at a tenth. Quota refills each hour, so the lowest value of the hour counts.
      - alert: WarmforgeGitHubQuotaLow
        expr: min by (namespace, pool) (min_over_time(warmforge_github_quota_left_ratio[1h])) < 0.15
        labels: {severity: warning}
        annotations:
          summary: The credential of pool {{ $labels.pool }} has nearly used up GitHub's hourly quota.
          description: >-
            Polling stops at 10%, and jobs then wait. Run `warmforge setup github` to give the operator an App that
            nothing else uses, and add a webhook.

      # The rule of `warmforge report`, for a whole pool: half of a usual rate of 50% or more.
      - alert: WarmforgeHitRateCollapsed
        expr: |-
          sum by (namespace, pool) (increase(warmforge_cache_lookups_total{result="hit"}[6h]))
            / (sum by (namespace, pool) (increase(warmforge_cache_lookups_total[6h])) >= 1000)
          <= 0.5 * (
            sum by (namespace, pool) (increase(warmforge_cache_lookups_total{result="hit"}[7d] offset 6h))
              / sum by (namespace, pool) (increase(warmforge_cache_lookups_total[7d] offset 6h))
            >= 0.5
          )
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The hit rate of pool {{ $labels.pool }} has fallen to {{ $value | humanizePercentage }}.
          description: >-
            Run `warmforge report` for the job and the commit. If it does not recover after a build of the default
            branch, look for a flag that changes with each build, and at `warmforge cache stats` for a full cache.

      - alert: WarmforgeCacheDropsWrites
        expr: sum by (namespace) (increase(warmforge_shared_cache_writes_total{result="dropped"}[30m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The shared cache dropped writes within the last 30 minutes, so later jobs may build them again.
          description: >-
            Run `warmforge cache stats` in its pod for the cause. Raise cache.size or cache.bucket.localSize if
            entries find no room, or check the bucket.

      - alert: WarmforgeCacheBucketBehind
        expr: max by (namespace) (min_over_time(warmforge_shared_cache_unsent_writes[15m])) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica of the shared cache has {{ $value }} or more entries that it cannot get into the bucket.
          description: They are lost if its pod ends. Run `warmforge cache stats` in that pod for the bucket's error.
