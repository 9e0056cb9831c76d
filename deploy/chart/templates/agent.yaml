{{- if eq .Values.mode "agent" -}}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "waveguide.metadata" (list . .Release.Namespace) }}
  # It holds the agent's identity, and what rollbacks restore.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.agent.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.agent.storage | quote }}}}
{{- with .Values.agent.token }}
---
apiVersion: v1
kind: Secret
{{ include "waveguide.metadata" (list $ $.Release.Namespace) }}
stringData: {token: {{ . | quote }}}
{{- end }}
{{ include "waveguide.role" (list . "") }}
# For claims and holds.
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [config.openshift.io], resources: [clusterversions], verbs: [get, list, watch]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [clusterclaims], verbs: [get, list, watch]}
# For the checks of cluster updates.
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [admin-gates, admin-acks], verbs: [get, list, watch]}
- {apiGroups: [config.openshift.io], resources: [clusteroperators], verbs: [list]}
- {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [list, watch]}
# For `waveguide get operators`.
- {apiGroups: [operators.coreos.com], resources: [subscriptions, installplans, clusterserviceversions], verbs: [get, list, watch]}
{{- range .Values.agent.rules }}
- {{ toJson . }}
{{- end }}
{{- with .Values.agent.clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "waveguide.metadata" (list $ "" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . | quote }}}
{{ include "waveguide.subjects" $ }}
{{- end }}
{{- end }}
