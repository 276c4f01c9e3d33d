{{- include "kueue.refuse" . }}
{{- $text := include "kwota.config" . }}
{{- $config := fromYaml $text }}
{{- $parts := include "kwota.generated" (list . "parts.json") | fromJson }}
{{- $mounted := eq (($config.internalCertManagement).enable | toString) "false" }}

{{- $frameworks := list }}
{{- range ($config.integrations).frameworks | default (list "batch/job") }}
  {{- $frameworks = concat $frameworks (get $parts (print . " needs") | default list) | uniq }}
{{- end }}

{{- $selector := $config.managedJobsNamespaceSelector }}
{{- if kindIs "invalid" $selector }}
  {{- $spared := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace | uniq) }}
  {{- $selector = dict "matchExpressions" (list $spared) }}
{{- end }}

{{- $objects := $parts.controller }}
{{- range $object := $objects }}
  {{- if and (eq .kind "ConfigMap") (eq .metadata.name "kwota-controller") }}
    {{- $_ := set .data "config.yaml" $text }}
  {{- else if eq .kind "Deployment" }}
    {{- if $mounted }}{{ $_ := set . "spec" (first $parts.withMountedCertificate).spec }}{{ end }}
    {{- $_ := set .spec.template.metadata.annotations "kwota/config-digest" (sha256sum $text) }}
    {{- include "kwota.customise" (list $ .) }}
    {{- include "kueue.deployment" (list $.Values .) }}
  {{- else if eq .kind "PodDisruptionBudget" }}
    {{- include "kueue.disruptionBudget" (list $.Values .) }}
  {{- else if and (eq .kind "Service") (eq (first .spec.ports).targetPort "webhooks") }}
    {{- include "kueue.service" (list $.Values.webhookService .) }}
  {{- else if and (eq .kind "Service") (eq (first .spec.ports).targetPort "metrics") }}
    {{- include "kueue.monitoredLabels" . }}
    {{- include "kueue.service" (list $.Values.metricsService .) }}
  {{- else if and (eq .kind "ClusterRole") (eq .metadata.name "kwota-controller-jobs") }}
    {{- range $frameworks }}
      {{- $_ := set $object "rules" (concat $object.rules (get $parts (print . " rules"))) }}
    {{- end }}
  {{- else if hasSuffix "WebhookConfiguration" .kind }}
    {{- range $frameworks }}
      {{- $hook := set (get $parts (print . " " $object.kind) | first) "namespaceSelector" $selector }}
      {{- $_ := set $object "webhooks" (append $object.webhooks $hook) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $parts.scheduler }}
  {{- if eq .kind "Deployment" }}{{ include "kwota.customise" (list $ .) }}{{ end }}
{{- end }}
{{- $history := .Values.history | default dict }}
{{- $server := list }}
{{- range $parts.server }}
  {{- if eq .kind "Deployment" }}
    {{- if $.Values.serverConfigMap }}{{ $_ := set . "spec" (first $parts.serverWithConfig).spec }}{{ end }}
    {{- include "kwota.server" (list $ .) }}
    {{- if compact (values ($.Values.dashboard | default dict)) }}
      {{- $server = append $server (include "kwota.dashboard" (list $ .) | fromJson) }}
    {{- end }}
  {{- end }}
  {{- if ne .kind "PersistentVolumeClaim" }}
    {{- $server = append $server . }}
  {{- else if not $history.databaseSecret }}
    {{- if $history.size }}{{ $_ := set .spec.resources.requests "storage" $history.size }}{{ end }}
    {{- if $history.storageClassName }}{{ $_ := set .spec "storageClassName" $history.storageClassName }}{{ end }}
    {{- $server = append $server . }}
  {{- end }}
{{- end }}
{{- if ne (toString .Values.serverApi) "false" }}{{ $server = concat $server $parts.serverApi }}{{ end }}
{{- $_ := set $parts "server" $server }}
{{- include "kueue.certificate" (list .Values (first $parts.certificate)) }}
{{- with ((.Values.metrics).serviceMonitor).tlsConfig }}
  {{- $_ := set (first (last $parts.serviceMonitor).spec.endpoints) "tlsConfig" . }}
{{- end }}
{{- with $labels := .Values.prometheusLabels }}
  {{- range list (last $parts.serviceMonitor) (first $parts.prometheusRule) }}{{ $_ := set .metadata "labels" $labels }}{{ end }}
{{- end }}
{{- if .Values.enableCertManager }}
  {{- $objects = append $objects (include "kueue.metricsCertificate" (first $parts.certificate) | fromYaml) }}
{{- end }}

{{- $visibility := ne (($config.featureGates).VisibilityOnDemand | toString) "false" }}
{{- $certManager := include "kwota.certManager" . }}
{{- $wanted := dict
  "ownSecret" (not $mounted)
  "visibility" $visibility
  "frontProxyBinding" (and $visibility (ne (toString .Values.enableVisibilityAuthReaderRoleBinding) "false"))
  "scheduler" .Values.scheduler
  "server" .Values.server
  "certificate" $certManager
  "authority" (and $certManager (not (include "kueue.issuer" .Values)))
  "serviceMonitor" (or .Values.serviceMonitor .Values.enablePrometheus)
  "prometheusRule" .Values.prometheusRule
  "grafanaDashboard" .Values.grafanaDashboard
}}
{{- range $part, $on := $wanted }}
  {{- if $on }}{{ $objects = concat $objects (get $parts $part) }}{{ end }}
{{- end }}
{{- if .Values.serverOnly }}
  {{- range list "config" "scheduler" "certManager" "serviceMonitor" "prometheusRule" "grafanaDashboard" "enableCertManager" "enablePrometheus" "controllerManager" "managerConfig" }}
    {{- if get $.Values . }}{{ fail (print . ": cannot be set with serverOnly, which installs nothing but the server") }}{{ end }}
  {{- end }}
  {{- $objects = $parts.server }}
{{- end }}

{{- range $objects }}
---
{{ toYaml . }}
{{- end }}
