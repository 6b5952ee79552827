{{- /* RBAC cannot limit the operator's right to patch nodes to one label. Kubernetes 1.29 has no such policies. */}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $clusterName := include "warmforge.clusterName" . }}
{{- $label := include "warmforge.exposedLabel" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $clusterName }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "warmforge.name" . }}'
  variables:
    - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: after, expression: "object.metadata.?labels.orValue({})"}
  validations:
    - message: Warmforge may change only the label {{ $label }} of a node.
      expression: >-
        variables.before.all(key, key == '{{ $label }}' || variables.after[?key] == variables.before[?key])
        && variables.after.all(key, key == '{{ $label }}' || key in variables.before)
        && object.?spec == oldObject.?spec
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- include "warmforge.labels" . | nindent 4 }}
spec:
  policyName: {{ $clusterName }}
  validationActions: [Deny]
{{- end }}
