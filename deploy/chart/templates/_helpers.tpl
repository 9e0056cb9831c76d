{{- define "waveguide.name" -}}
{{ printf "%s-%s" .Release.Name .Values.mode | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "waveguide.selector" -}}
app.kubernetes.io/name: waveguide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .Values.mode }}
{{- end }}

{{/* Takes the root and a namespace, which is empty at cluster scope, and may take a suffix for the name. */}}
{{- define "waveguide.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "waveguide.name" $root }}{{ if gt (len .) 2 }}-{{ index . 2 }}{{ end }}
  {{- with index . 1 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "waveguide.selector" $root | nindent 4 }}
    app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* A binding, and the head of its role, whose rules must follow. Takes what waveguide.metadata does. */}}
{{- define "waveguide.role" -}}
{{- $root := index . 0 -}}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 1)) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "waveguide.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "waveguide.name" $root }}{{ if gt (len .) 2 }}-{{ index . 2 }}{{ end }}
{{ include "waveguide.subjects" $root }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "waveguide.metadata" . }}
rules:
{{- end }}

{{- define "waveguide.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ include "waveguide.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The program's arguments, as a YAML list. */}}
{{- define "waveguide.args" -}}
{{- if eq .Values.mode "hub" }}
{{- $service := printf "https://%s.%s.svc:%v" (include "waveguide.name" .) .Release.Namespace .Values.hub.service.port }}
- hub
- --in-cluster
- "--listen={{ .Values.listenAddress }}:7443"
{{- range .Values.hub.advertise | default (list $service) }}
- {{ printf "--advertise=%s" . | quote }}
{{- end }}
{{- if .Values.hub.imageClaim }}
- --image-dir=/var/lib/waveguide/images
- --no-bittorrent
{{- end }}
{{- else if eq .Values.mode "ocm" }}
- hub
- --ocm
- "--listen={{ .Values.listenAddress }}:7443"
{{- if .Values.ocm.observe }}
- --observe
{{- end }}
{{- else }}
- agent
- cluster
- {{ printf "--name=%s" (required "agent.name must be the cluster's name in the fleet" .Values.agent.name) | quote }}
- --state-dir=/var/lib/waveguide/state
- "--health-listen={{ .Values.listenAddress }}:8080"
{{- range .Values.agent.hubs }}
- {{ printf "--hub=%s" . | quote }}
{{- end }}
{{- if .Values.agent.readOnly }}
- --read-only
{{- end }}
{{- if .Values.agent.olm }}
{{- $_ := required "agent.olm needs agent.clusterRole, such as cluster-admin" .Values.agent.clusterRole }}
- --olm
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end }}
