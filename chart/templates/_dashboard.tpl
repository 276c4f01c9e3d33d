{{/*
Adds the dashboard to the server's Deployment, behind oauth2-proxy, and gives the Service of that.
Takes the root context and the Deployment. The server itself listens on the pod's loopback alone.
*/}}
{{- define "kwota.dashboard" -}}
{{- $root := index . 0 -}}
{{- $deployment := index . 1 -}}
{{- $given := $root.Values.dashboard -}}
{{- if not (or $root.Values.server $root.Values.serverOnly) }}{{ fail "dashboard: needs server=true or serverOnly=true" }}{{ end -}}
{{- range list "url" "issuerUrl" "clientId" "secret" "proxyImage" -}}
  {{- if not (get $given .) }}{{ fail (print "dashboard." . ": must be set too") }}{{ end -}}
{{- end -}}

{{- $pod := $deployment.spec.template.spec -}}
{{- $server := first $pod.containers -}}
{{- $behind := "127.0.0.1:8484" -}}
{{- $_ := set $server "args" (concat $server.args (list (print "--dashboard=" $behind) "--sign-in=oidc")) -}}

{{- $args := list
  "--provider=oidc"
  (print "--oidc-issuer-url=" $given.issuerUrl)
  (print "--client-id=" $given.clientId)
  (print "--redirect-url=" (trimSuffix "/" $given.url) "/oauth2/callback")
  (print "--upstream=http://" $behind "/")
  "--pass-authorization-header=true"
  "--pass-basic-auth=false"
  "--pass-user-headers=false"
  "--email-domain=*"
  "--skip-provider-button=true"
  "--code-challenge-method=S256"
  "--cookie-refresh=2m"
  "--cookie-samesite=lax"
  "--request-logging=false"
-}}
{{- /* A mount in its place keeps the server's token, which reads the whole cluster, from the proxy. */ -}}
{{- $mounts := list (dict "name" "no-token" "mountPath" "/var/run/secrets/kubernetes.io/serviceaccount" "readOnly" true) -}}
{{- $volumes := list (dict "name" "no-token" "emptyDir" dict) -}}
{{- $port := dict "name" "http" "port" 80 "targetPort" "dashboard" -}}
{{- if $given.tlsSecret -}}
  {{- $args = concat $args (list "--http-address=" "--https-address=:4180" "--tls-cert-file=/tls/tls.crt" "--tls-key-file=/tls/tls.key") -}}
  {{- $mounts = append $mounts (dict "name" "dashboard-tls" "mountPath" "/tls" "readOnly" true) -}}
  {{- $volumes = append $volumes (dict "name" "dashboard-tls" "secret" (dict "secretName" $given.tlsSecret)) -}}
  {{- $port = dict "name" "https" "port" 443 "targetPort" "dashboard" -}}
{{- else -}}
  {{- $args = append $args "--http-address=:4180" -}}
{{- end -}}
{{- $env := list -}}
{{- range list "client-secret" "cookie-secret" -}}
  {{- $from := dict "secretKeyRef" (dict "name" $given.secret "key" .) -}}
  {{- $env = append $env (dict "name" (print "OAUTH2_PROXY_" (replace "-" "_" . | upper)) "valueFrom" $from) -}}
{{- end -}}
{{- $proxy := dict
  "name" "oauth2-proxy"
  "image" $given.proxyImage
  "args" (concat $args ($given.proxyArgs | default list))
  "env" $env
  "ports" (list (dict "name" "dashboard" "containerPort" 4180))
  "resources" (dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "128Mi"))
  "securityContext" $server.securityContext
  "volumeMounts" $mounts
-}}
{{- $_ := set $pod "containers" (append $pod.containers $proxy) -}}
{{- $_ := set $pod "volumes" (concat $pod.volumes $volumes) -}}

{{- /* Trouble in recording makes the pod unready, and the dashboard should then still answer. */ -}}
{{- $spec := dict "selector" $deployment.spec.selector.matchLabels "ports" (list $port) "publishNotReadyAddresses" true -}}
{{- $metadata := set (deepCopy $deployment.metadata) "name" "kwota-dashboard" -}}
{{- toJson (dict "apiVersion" "v1" "kind" "Service" "metadata" $metadata "spec" $spec) -}}
{{- end -}}
