{{- define "warmforge.name" -}}
{{- ternary .Release.Name (printf "%s-warmforge" .Release.Name) (contains "warmforge" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Cluster-wide objects carry the namespace, so that each namespace can have its own release. */}}
{{- define "warmforge.clusterName" -}}
{{ include "warmforge.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* Takes the chart's context and an image, and moves the image to imageRegistry if that is set. */}}
{{- define "warmforge.mirrored" -}}
{{- $registry := (first .).Values.imageRegistry | trimSuffix "/" }}
{{- $image := last . }}
{{- if $registry }}
{{- $path := regexReplaceAll `^(localhost|[^/]*[.:][^/]*)/` $image "" }}
{{- $image = printf "%s/%s" $registry (ternary $path (print "library/" $path) (contains "/" $image)) }}
{{- end }}
{{- $image }}
{{- end }}

{{- define "warmforge.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- include "warmforge.mirrored" (list . (printf "%s:%s" .Values.image.repository $tag)) }}
{{- end }}

{{- define "warmforge.selector" -}}
app.kubernetes.io/name: warmforge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warmforge.labels" -}}
{{ include "warmforge.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "warmforge.exposedLabel" -}}
node-restriction.kubernetes.io/warmforge-exposed
{{- end }}

{{/* Takes the map with nodeSelector and tolerations as `placement`, and the chart's context as `root`. */}}
{{- define "warmforge.podSettings" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .placement.nodeSelector }}
tolerations: {{ toJson .placement.tolerations }}
{{- if not .root.Values.dockerSharesNodes }}
{{- /* These pods hold keys, so they avoid every node that a privileged job has, or may have kept. */}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: {{ include "warmforge.exposedLabel" . }}, operator: DoesNotExist}]
  {{- /* The scheduler applies this rule both ways, whichever pod comes first. */}}
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - labelSelector:
          matchExpressions: [{key: warmforge.dev/privileged, operator: Exists}]
        namespaceSelector: {}
        topologyKey: kubernetes.io/hostname
{{- end }}
{{- end }}

{{- define "warmforge.containerSettings" -}}
image: {{ include "warmforge.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A Job that runs one warmforge command. Takes root, name, account, annotations and args. */}}
{{- define "warmforge.hookJob" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{- include "warmforge.labels" .root | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .account }}
      {{- include "warmforge.podSettings" (dict "root" .root "placement" .root.Values.operator) | nindent 6 }}
      containers:
        - name: warmforge
          {{- include "warmforge.containerSettings" .root | nindent 10 }}
          args: {{ toJson .args }}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
{{- end }}

{{/* An Ingress to the Service of the same name. Takes root, settings, name, port, path and pathType. */}}
{{- define "warmforge.ingress" -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{- include "warmforge.labels" .root | nindent 4 }}
  annotations: {{ toJson .settings.annotations }}
spec:
  {{- with .settings.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .settings.tlsSecretName }}
  tls:
    - hosts: [{{ quote .settings.host }}]
      secretName: {{ quote .settings.tlsSecretName }}
  {{- end }}
  rules:
    - host: {{ quote .settings.host }}
      http:
        paths:
          - path: {{ .path }}
            pathType: {{ .pathType }}
            backend:
              service: {name: {{ .name }}, port: {name: {{ .port }}}}
{{- end }}
