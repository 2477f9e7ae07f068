apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: drift
data:
  purpose: The smoke test deletes this ConfigMap, and expects self-heal to restore it.
{{- if not .Values.omitPruneConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: prune
data:
  purpose: The smoke test removes this ConfigMap from the app, and expects a sync to prune it.
{{- end }}
