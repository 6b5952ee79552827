{{- if .Values.metrics.prometheusRule.enabled }}
{{- /* Each alert is limited to this namespace. Otherwise another namespace's operator would hide that this one is down, and each alert would come twice. */}}
{{- $matcher := printf `${0}{namespace="%s"}` .Release.Namespace }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set . "expr" (regexReplaceAll "warmforge_[a-z_]+" .expr $matcher | replace "}{" ", ") }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "warmforge.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson (merge (dict) .Values.metrics.prometheusRule.labels (include "warmforge.labels" . | fromYaml)) }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
