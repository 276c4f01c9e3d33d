{{/* The Configuration that the controller gets, as YAML. */}}
{{- define "kwota.config" -}}
{{- $kueue := .Values.controllerManager | default dict -}}
{{- /* `kwota take-over` has copied Kueue's there, which the default must not replace. */ -}}
{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace "kwota-controller" -}}
{{- $inherited := and (dig "metadata" "labels" "kwota/taken-over" "" $stored) (dig "data" "config.yaml" "" $stored) -}}
{{- $text := coalesce .Values.config (.Values.managerConfig).controllerManagerConfigYaml $inherited (.Files.Get "generated/config.yaml") -}}
{{- $config := fromYaml $text -}}
{{- with $config.Error }}{{ fail (print "config: " .) }}{{ end -}}
{{- if $inherited -}}
  {{- $service := (fromYaml $inherited | dig "internalCertManagement" "webhookServiceName" "kueue-webhook-service") -}}
  {{- if ne $service (($config.internalCertManagement).webhookServiceName | default "kueue-webhook-service") -}}
    {{- fail (printf "config: internalCertManagement.webhookServiceName: must be %s, as for Kueue" $service) -}}
  {{- end -}}
{{- end -}}
{{- if ne ($config.namespace | default .Release.Namespace) .Release.Namespace -}}
  {{- fail (printf "config: namespace: %s differs from the release's namespace %s" $config.namespace .Release.Namespace) -}}
{{- end -}}
{{- if and (gt (int (dig "replicas" .Values.replicas $kueue)) 1) (eq (($config.leaderElection).leaderElect | toString) "false") -}}
  {{- fail "config: leaderElection.leaderElect: must be true for more than one replica, or both would admit" -}}
{{- end -}}
{{- range $kueue.featureGates -}}
  {{- $_ := set $config "featureGates" (set ($config.featureGates | default dict) .name .enabled) -}}
{{- end -}}
{{- if include "kwota.certManager" . -}}
  {{- $_ := set $config "internalCertManagement" (set ($config.internalCertManagement | default dict) "enable" false) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Not empty if cert-manager issues the certificate. In Kueue's values, `certManager` is a mapping. */}}
{{- define "kwota.certManager" -}}
{{- if or .Values.enableCertManager (eq (toString .Values.certManager) "true") }}true{{ end -}}
{{- end -}}

{{- define "kwota.port" -}}
{{- index . 0 | default "" | toString | splitList ":" | last | int | default (index . 1) -}}
{{- end -}}

{{/* A file from generated/, with the stand-ins of generate.py replaced. Takes the root context and the file's name. */}}
{{- define "kwota.generated" -}}
{{- $root := index . 0 -}}
{{- $config := include "kwota.config" $root | fromYaml -}}
{{- $service := ($config.internalCertManagement).webhookServiceName | default "kueue-webhook-service" -}}
{{- $root.Files.Get (print "generated/" (index . 1))
  | replace "\"containerPort\": 60001" (print "\"containerPort\": " (($config.webhook).port | default 9443))
  | replace "\"containerPort\": 60002" (print "\"containerPort\": " (include "kwota.port" (list ($config.metrics).bindAddress 8443)))
  | replace "\"containerPort\": 60003" (print "\"containerPort\": " (($config.visibilityServer).bindPort | default 8082))
  | replace "\"containerPort\": 60004" (print "\"containerPort\": " (include "kwota.port" (list ($config.health).healthProbeBindAddress 8081)))
  | replace "%namespace%" $root.Release.Namespace
  | replace "%leaseNamespace%" (($config.leaderElection).resourceNamespace | default $root.Release.Namespace)
  | replace "%prefix%-webhook-service" $service
  | replace "%prefix%" (trimSuffix "-webhook-service" $service)
  | replace "%secret%" (($config.internalCertManagement).webhookSecretName | default "kueue-webhook-server-cert")
  | replace "%certDir%" (($config.webhook).certDir | default "/tmp/k8s-webhook-server/serving-certs")
  | replace "%alive%" (($config.health).livenessEndpointName | default "healthz" | trimPrefix "/")
  | replace "%ready%" (($config.health).readinessEndpointName | default "readyz" | trimPrefix "/")
  | replace "%configMap%" ($root.Values.serverConfigMap | default "")
  | replace "%image%" ($root.Values.image | default (print "kwota:" $root.Chart.AppVersion))
-}}
{{- end -}}

{{/* Changes a Deployment by the values. Takes the root context and the Deployment. */}}
{{- define "kwota.customise" -}}
{{- $values := (index . 0).Values -}}
{{- $spec := (index . 1).spec -}}
{{- $_ := set $spec "replicas" $values.replicas -}}
{{- with $values.resources }}{{ $_ := set (first $spec.template.spec.containers) "resources" (deepCopy .) }}{{ end -}}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" -}}
  {{- with get $values $field }}{{ $_ := set $spec.template.spec $field . }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Likewise for the server's Deployment, which keeps its one replica. */}}
{{- define "kwota.server" -}}
{{- include "kwota.customise" . -}}
{{- $history := (index . 0).Values.history | default dict -}}
{{- $spec := set (index . 1).spec "replicas" 1 -}}
{{- $pod := $spec.template.spec -}}
{{- $container := first $pod.containers -}}
{{- with $history.retention }}{{ $_ := set $container "args" (append $container.args (print "--retention=" .)) }}{{ end -}}
{{- with $history.userLabel }}{{ $_ := set $container "args" (append $container.args (print "--user-label=" .)) }}{{ end -}}
{{- $group := dig "fsGroup" $pod.securityContext.fsGroup $history -}}
{{- $_ := unset $pod.securityContext "fsGroup" -}}
{{- if $history.databaseSecret -}}
  {{- $url := dict "secretKeyRef" (dict "name" $history.databaseSecret "key" "url") -}}
  {{- $_ := set $container "env" (list (dict "name" "KWOTA_DATABASE" "valueFrom" $url)) -}}
  {{- $_ := set $container "volumeMounts" (initial $container.volumeMounts) -}}
  {{- $_ := set $pod "volumes" (initial $pod.volumes) -}}
{{- else if $group -}}
  {{- $_ := set $pod.securityContext "fsGroup" (int $group) -}}
{{- end -}}
{{- end -}}
