{{- /* They stay when the release is uninstalled: deleting them would delete every queue and Workload. */ -}}
{{- if not .Values.serverOnly }}
{{- range (include "kwota.generated" (list . "crds.json") | fromJson).crds }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
