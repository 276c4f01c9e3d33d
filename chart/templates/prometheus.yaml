{{- /* As in Kueue's chart: kube-prometheus may look for targets only in the namespaces that allow it. */ -}}
{{- if .Values.enablePrometheus }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kwota-prometheus, namespace: {{ quote .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [endpoints, pods, services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kwota-prometheus, namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kwota-prometheus}
subjects:
{{- range list "prometheus-k8s" "prometheus-operator" }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ ($.Values.metrics).prometheusNamespace | default "monitoring" | quote }}}
{{- end }}
{{- end }}
