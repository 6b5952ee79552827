{{- if (.Values.cache).enabled }}
{{- $name := printf "%s-cache" (include "warmforge.name" .) }}
{{- $cache := .Values.cache }}
{{- $bucket := $cache.bucket }}
{{- $directory := "/warmforge/cache/store" }}
{{- $keyFile := "/warmforge/key/key" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
  annotations: {{ toJson $bucket.serviceAccountAnnotations }}
automountServiceAccountToken: false
{{- if not $bucket.url }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $cache.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $cache.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  replicas: {{ $cache.replicas }}
  {{- if $bucket.url }}
  # Spelled out, so that Helm owns these fields and removes them on a change to Recreate.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "warmforge.selector" . | nindent 6 }}
      app.kubernetes.io/component: cache
  template:
    metadata:
      labels:
        {{- include "warmforge.labels" . | nindent 8 }}
        app.kubernetes.io/component: cache
      {{- if $bucket.url }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: cache
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "warmforge.podSettings" (dict "root" . "placement" $cache) | nindent 6 }}
      {{- if $bucket.url }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "warmforge.selector" . | nindent 14 }}
              app.kubernetes.io/component: cache
      {{- end }}
      containers:
        - name: cache
          {{- include "warmforge.containerSettings" . | nindent 10 }}
          args:
            - cache
            - serve
            - --dir={{ $directory }}
            - --key-file={{ $keyFile }}
            - --port=8090
            - --tls-port=8092
            - --metrics-port=9090
            {{- if $bucket.url }}
            - {{ printf "--bucket=%s" $bucket.url | quote }}
            - --max-size={{ $bucket.localSize }}
            {{- else }}
            - --max-size={{ $cache.size }}
            {{- end }}
            {{- range $cache.publicRepositories }}
            - --public={{ . }}
            {{- end }}
            {{- if $cache.publicRepositories }}
            - --public-port=8091
            {{- end }}
          env:
            # For `kubectl exec ... -- warmforge cache stats`, purge and token.
            - {name: WARMFORGE_CACHE_DIR, value: {{ $directory }}}
            - {name: WARMFORGE_CACHE_KEY_FILE, value: {{ $keyFile }}}
            {{- range $cache.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $bucket.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: cache, containerPort: 8090}
            - {name: agents, containerPort: 8092}
            - {name: metrics, containerPort: 9090}
            {{- if $cache.publicRepositories }}
            - {name: public, containerPort: 8091}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: cache}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: cache}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: cache}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- $disk := ternary (dict "requests" (dict "ephemeral-storage" $bucket.localSize)) dict (not (empty $bucket.url)) }}
          resources: {{ toJson (merge (deepCopy ($cache.resources | default dict)) $disk) }}
          volumeMounts:
            - {name: cache, mountPath: {{ dir $directory }}}
            - {name: key, mountPath: {{ dir $keyFile }}, readOnly: true}
      volumes:
        - name: cache
          {{- if $bucket.url }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- end }}
        # The operator creates this Secret when it starts, and the pod waits until then.
        - name: key
          secret: {secretName: warmforge-cache-key, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "warmforge.labels" . | nindent 4 }}
    app.kubernetes.io/component: cache
spec:
  selector:
    {{- include "warmforge.selector" . | nindent 4 }}
    app.kubernetes.io/component: cache
  {{- if $bucket.url }}
  # With session affinity, a job fetches its blobs from the replica that said they exist.
  sessionAffinity: ClientIP
  {{- end }}
  ports:
    - {name: cache, port: 8090, targetPort: cache}
    - {name: agents, port: 8092, targetPort: agents}
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- if $cache.publicRepositories }}
    - {name: public, port: 8091, targetPort: public}
    {{- end }}
{{- end }}
