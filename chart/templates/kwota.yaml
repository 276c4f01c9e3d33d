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

{{- $wanted := dict
  "ownSecret" (not $mounted)
  "visibility" (ne (($config.featureGates).VisibilityOnDemand | toString) "false")
  "scheduler" .Values.scheduler
  "certManager" .Values.certManager
  "serviceMonitor" .Values.serviceMonitor
}}
{{- range $part, $on := $wanted }}
  {{- if $on }}{{ $objects = concat $objects (get $parts $part) }}{{ end }}
{{- end }}

{{- range $objects }}
{{- if eq .kind "Deployment" }}{{ include "kwota.customise" (list $ .) }}{{ end }}
---
{{ toYaml . }}
{{- end }}
