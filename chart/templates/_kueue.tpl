{{/* The values of Kueue's chart. They concern the controller alone, and one that is not given changes nothing. */}}

{{- define "kueue.refuse" -}}
{{- $image := ((.Values.controllerManager).manager).image | default dict -}}
{{- $names := "Kwota's objects have fixed names. The Configuration's internalCertManagement names the webhooks' Service and Secret." -}}
{{- $refused := dict
  "nameOverride" (list (without (list .Values.nameOverride) "kueue" | compact) $names)
  "fullnameOverride" (list (without (list .Values.fullnameOverride) "kueue" | compact) $names)
  "controllerManager.manager.image.repository" (list $image.repository "it names Kueue's image. Give Kwota's as `image`.")
  "controllerManager.manager.image.tag" (list $image.tag "it names Kueue's image. Give Kwota's as `image`.")
  "enableKueueViz" (list .Values.enableKueueViz "this chart has no KueueViz. Use `kwota dashboard`.")
  "enableVisibilityAPF" (list .Values.enableVisibilityAPF "Kwota's visibility server has no priority and fairness.")
  "mutatingWebhook.reinvocationPolicy" (list (eq ((.Values.mutatingWebhook).reinvocationPolicy | toString) "IfNeeded") "only Never is supported.")
  "managerConfig.controllerManagerConfigYaml" (list (and .Values.config (.Values.managerConfig).controllerManagerConfigYaml) "give this or `config`, not both.")
-}}
{{- $problems := list -}}
{{- range $name, $entry := $refused -}}
  {{- if first $entry }}{{ $problems = append $problems (printf "%s: %s" $name (last $entry)) }}{{ end -}}
{{- end -}}
{{- with $problems }}{{ fail (join "\n" .) }}{{ end -}}
{{- end -}}

{{/* Each of the rest changes one object. It takes the values and the object. */}}

{{- define "kueue.deployment" -}}
{{- $given := (first .).controllerManager | default dict -}}
{{- $manager := $given.manager | default dict -}}
{{- $spec := (last .).spec -}}
{{- $pod := $spec.template.spec -}}
{{- $container := first $pod.containers -}}
{{- if hasKey $given "replicas" }}{{ $_ := set $spec "replicas" $given.replicas }}{{ end -}}
{{- with $given.strategy }}{{ $_ := set $spec "strategy" . }}{{ end -}}
{{- range $field := list "hostNetwork" "dnsPolicy" "imagePullSecrets" "nodeSelector" "tolerations" "topologySpreadConstraints" -}}
  {{- with get $given $field }}{{ $_ := set $pod $field (deepCopy .) }}{{ end -}}
{{- end -}}
{{- range $pod.topologySpreadConstraints }}{{/* Theirs select Kueue's pods. */}}
  {{- $_ := set . "labelSelector" $spec.selector -}}
{{- end -}}
{{- with $manager.priorityClassName }}{{ $_ := set $pod "priorityClassName" . }}{{ end -}}
{{- with ($manager.image).pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end -}}
{{- if hasKey $manager "logLevel" -}}
  {{- $_ := set $container "args" (append $container.args (print "--log-level=" $manager.logLevel)) -}}
{{- end -}}
{{- range list
  (list $spec.template.metadata.annotations $manager.podAnnotations)
  (list $pod.securityContext $manager.podSecurityContext)
  (list $container.securityContext $manager.containerSecurityContext)
  (list $container.resources $manager.resources)
  (list $container.livenessProbe $given.livenessProbe)
  (list $container.readinessProbe $given.readinessProbe)
-}}
  {{- include "kueue.merge" . -}}
{{- end -}}
{{- end -}}

{{- define "kueue.disruptionBudget" -}}
{{- $given := ((first .).controllerManager).podDisruptionBudget | default dict -}}
{{- if $given.enabled -}}
  {{- $_ := set (unset (last .).spec "maxUnavailable") "minAvailable" (dig "minAvailable" 1 $given) -}}
{{- end -}}
{{- end -}}

{{/* Takes the values for one Service, and the Service. */}}
{{- define "kueue.service" -}}
{{- $given := first . | default dict -}}
{{- $service := last . -}}
{{- include "kueue.merge" (list $service.spec (pick $given "type" "ports")) -}}
{{- range $field := list "labels" "annotations" -}}
  {{- with get $given $field }}{{ include "kueue.merge" (list $service.metadata (dict $field .)) }}{{ end -}}
{{- end -}}
{{- if ($given.ipDualStack).enabled -}}
  {{- $_ := set $service.spec "ipFamilies" ($given.ipDualStack.ipFamilies | default (list "IPv6" "IPv4")) -}}
  {{- $_ := set $service.spec "ipFamilyPolicy" ($given.ipDualStack.ipFamilyPolicy | default "PreferDualStack") -}}
{{- end -}}
{{- end -}}

{{- define "kueue.certificate" -}}
{{- $values := first . -}}
{{- $spec := (last .).spec -}}
{{- with include "kueue.issuer" $values }}{{ $_ := set $spec "issuerRef" (fromYaml .) }}{{ end -}}
{{- with $domain := $values.kubernetesClusterDomain -}}
  {{- range $spec.dnsNames }}{{ $_ := set $spec "dnsNames" (append $spec.dnsNames (print . "." $domain)) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
The ServiceMonitor of Kueue's chart selects by the release's name and version too. So the metrics Service, which this
takes, gets those labels from Kueue's. That has another name if the release was not called kueue.
*/}}
{{- define "kueue.monitoredLabels" -}}
{{- $ours := .metadata.labels -}}
{{- range (lookup "v1" "Service" .metadata.namespace "").items -}}
  {{- $theirs := .metadata.labels | default dict -}}
  {{- if and (eq (get $theirs "app.kubernetes.io/component") "metrics-service") (eq (get $theirs "app.kubernetes.io/name") "kueue") -}}
    {{- $_ := merge $ours (pick $theirs "helm.sh/chart" "app.kubernetes.io/instance" "app.kubernetes.io/managed-by" "app.kubernetes.io/version") -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/*
A ServiceMonitor that verifies Kueue takes its authority from this Secret, so it must come from the issuer of the
certificate that Kwota presents. Takes that Certificate, and gives YAML.
*/}}
{{- define "kueue.metricsCertificate" -}}
{{- $copy := deepCopy . -}}
{{- $_ := set $copy.metadata "name" "kueue-metrics-cert" -}}
{{- $_ := set $copy.spec "secretName" "kueue-metrics-server-cert" -}}
{{- toYaml $copy -}}
{{- end -}}

{{/* The administrator's own issuer, as YAML, if there is one. Takes the values. */}}
{{- define "kueue.issuer" -}}
{{- if kindIs "map" .certManager }}{{ with .certManager.issuerRef }}{{ toYaml . }}{{ end }}{{ end -}}
{{- end -}}

{{/* As Helm merges values over a chart's defaults: mappings are merged, and null removes. Takes the target and the values. */}}
{{- define "kueue.merge" -}}
{{- $target := first . -}}
{{- range $key, $value := last . -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $target $key -}}
  {{- else if and (kindIs "map" $value) (kindIs "map" (get $target $key)) -}}
    {{- include "kueue.merge" (list (get $target $key) $value) -}}
  {{- else -}}
    {{- $_ := set $target $key $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}
