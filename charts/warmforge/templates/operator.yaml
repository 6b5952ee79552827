{{- $name := include "warmforge.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "warmforge.selector" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- include "warmforge.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: {{ $name }}
      {{- include "warmforge.podSettings" (dict "root" . "placement" .Values.operator) | nindent 6 }}
      containers:
        - name: operator
          {{- include "warmforge.containerSettings" . | nindent 10 }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --port=8080
            - --agent-port=8443
            - --metrics-port=9090
            - --agent-url=https://{{ $name }}.{{ .Release.Namespace }}.svc:8443
            - --pod-name=$(POD_NAME)
            - {{ printf "--image=%s" (include "warmforge.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - {{ printf "--runner-image=%s" (include "warmforge.mirrored" (list . .Values.runnerImage)) | quote }}
            - {{ printf "--docker-image=%s" (include "warmforge.mirrored" (list . .Values.dockerImage)) | quote }}
            - --log-level={{ .Values.operator.logLevel }}
            {{- if (.Values.cache).enabled }}
            - --cache-url=https://{{ $name }}-cache.{{ .Release.Namespace }}.svc:8092
            - --pin-cache
            {{- end }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secret={{ .name }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range .Values.operator.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 8080}
            - {name: agents, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: webhook}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: webhook}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: webhook}
            timeoutSeconds: 5
          resources: {{ toJson .Values.operator.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.operator.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- range .Values.operator.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "warmforge.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector:
    {{- include "warmforge.selector" . | nindent 4 }}
    app.kubernetes.io/component: operator
    warmforge.dev/leader: "true"
  ports:
    - {name: webhook, port: 8080, targetPort: webhook}
    - {name: agents, port: 8443, targetPort: agents}
    - {name: metrics, port: 9090, targetPort: metrics}
