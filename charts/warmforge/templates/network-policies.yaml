{{- if .Values.networkPolicy.enabled }}
{{- $name := include "warmforge.name" . }}
{{- $runners := dict "matchExpressions" (list (dict "key" "warmforge.dev/state" "operator" "Exists")) }}
{{- $ours := include "warmforge.selector" . | fromYaml }}
{{- $operator := dict "matchLabels" (merge (dict "app.kubernetes.io/component" "operator") $ours) }}
{{- $cache := dict "matchLabels" (merge (dict "app.kubernetes.io/component" "cache") $ours) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-runners
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $runners }}
  # With no ingress rule, nothing reaches a runner, another runner included.
  policyTypes: [Ingress, Egress]
  egress:
    # DNS, wherever it is: a pod, a cache on the node, or on GKE the metadata address.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # Amazon's VPC CNI also applies the internet rule's exceptions to the DNS rule above, so the DNS pods need their own rule.
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {{ toJson $operator }}}]
      ports: [{port: 8443}]
    - to: [{podSelector: {{ toJson $cache }}}]
      ports: [{port: 8090}, {port: 8092}]
    # The internet: not the private, shared, link-local (metadata) and reserved ranges, which clusters use too.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15, 240.0.0.0/4]
        - ipBlock: {cidr: "2000::/3"}
    {{- range .Values.networkPolicy.runners.allowedCidrs }}
    - to: [{ipBlock: {cidr: {{ quote . }}}}]
    {{- end }}
    {{- range .Values.networkPolicy.runners.extraEgress }}
    - {{ toJson . }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $operator }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 9090}]
    - from: [{podSelector: {{ toJson $runners }}}]
      ports: [{port: 8443}]
{{- if (.Values.cache).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-shared-cache
  namespace: {{ .Release.Namespace }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $cache }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8091}, {port: 9090}]
    - from: [{podSelector: {{ toJson $runners }}}]
      ports: [{port: 8090}, {port: 8092}]
{{- end }}
{{- end }}
