{{- $isAgent := eq .Values.mode "agent" -}}
{{- $probe := dict "port" "main" "scheme" (ternary "HTTP" "HTTPS" $isAgent) -}}
apiVersion: v1
kind: ServiceAccount
{{ include "waveguide.metadata" (list . .Release.Namespace) }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "waveguide.metadata" (list . .Release.Namespace) }}
spec:
  {{- if $isAgent }}
  # Two agents must never share one state folder.
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ if and (eq .Values.mode "ocm") .Values.ocm.observe }}1{{ else }}{{ .Values.replicas }}{{ end }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "waveguide.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "waveguide.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "waveguide.name" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- range $field := list "runAsUser" "runAsGroup" "fsGroup" }}
        {{- with index $.Values $field }}
        {{ $field }}: {{ int64 . }}
        {{- end }}
        {{- end }}
        # Otherwise each mount would open the agent's key to its group.
        fsGroupChangePolicy: OnRootMismatch
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if not $isAgent }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "waveguide.selector" . | nindent 12 }}
      {{- end }}
      containers:
      - name: waveguide
        image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        {{- include "waveguide.args" . | trim | nindent 8 }}
        env:
        - {name: HOME, value: /tmp}
        {{- if $isAgent }}
        - name: WAVEGUIDE_JOIN
          valueFrom:
            secretKeyRef:
              name: {{ .Values.agent.tokenSecret | default (include "waveguide.name" .) | quote }}
              key: token
              # It is needed only for the first start.
              optional: true
        {{- end }}
        {{- range .Values.env }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: main, containerPort: {{ ternary 8080 7443 $isAgent }}}
        # A hub answers only once it has read the whole fleet.
        startupProbe: {httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}, periodSeconds: 2, failureThreshold: 300}
        livenessProbe: {httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {{ merge (dict "path" "/readyz") $probe | toJson }}, periodSeconds: 2, timeoutSeconds: 2}
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $isAgent }}
        - {name: state, mountPath: /var/lib/waveguide}
        {{- else if .Values.hub.imageClaim }}
        - {name: images, mountPath: /var/lib/waveguide/images}
        {{- end }}
      volumes:
      - {name: tmp, emptyDir: {}}
      {{- if $isAgent }}
      - {name: state, persistentVolumeClaim: {claimName: {{ include "waveguide.name" . }}}}
      {{- else if .Values.hub.imageClaim }}
      - {name: images, persistentVolumeClaim: {claimName: {{ .Values.hub.imageClaim | quote }}}}
      {{- end }}
{{- if and (not $isAgent) (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "waveguide.metadata" (list . .Release.Namespace) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "waveguide.selector" . | nindent 6 }}
{{- end }}
