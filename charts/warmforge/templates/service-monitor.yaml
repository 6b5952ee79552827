{{- if .Values.metrics.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "warmforge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson (merge (dict) .Values.metrics.serviceMonitor.labels (include "warmforge.labels" . | fromYaml)) }}
spec:
  selector:
    matchLabels:
      {{- include "warmforge.selector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [operator, cache]}
  endpoints:
    - {port: metrics, interval: {{ quote .Values.metrics.serviceMonitor.interval }}}
{{- end }}
