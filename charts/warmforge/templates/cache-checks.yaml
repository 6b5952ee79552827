{{- /* Renders nothing. It stops an install whose cache values contradict each other. */}}
{{- with .Values.cache }}
{{- if .enabled }}
{{- range $name, $size := dict "cache.size" .size "cache.bucket.localSize" .bucket.localSize }}
{{- if not (regexMatch `^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|G|T)$` (toString $size)) }}
{{- fail (printf "%s is %v, which is not a size. Write a number and a unit, such as 200Gi." $name $size) }}
{{- end }}
{{- end }}
{{- if .bucket.url }}
{{- if not (regexMatch "^(s3|gs)://[^/]" .bucket.url) }}
{{- fail (printf "cache.bucket.url is %s. Write s3://NAME/PREFIX or gs://NAME/PREFIX." .bucket.url) }}
{{- end }}
{{- if .storageClassName }}
{{- fail "cache.storageClassName has no effect, because cache.bucket.url replaces the volume. Remove one of them." }}
{{- end }}
{{- else if gt (int .replicas) 1 }}
{{- fail "cache.replicas is over 1, but replicas cannot share a volume. Set cache.bucket.url, or keep one replica." }}
{{- else if or .bucket.secretName .bucket.serviceAccountAnnotations }}
{{- fail "cache.bucket has credentials but no url. Set cache.bucket.url, or remove them." }}
{{- end }}
{{- range .publicRepositories }}
{{- /* The pattern of operator/warmforge/protocol/repositories.py. A test keeps the two equal. */}}
{{- if not (regexMatch `^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}/(?:[A-Za-z0-9._-]{3,100}|[A-Za-z0-9_-][A-Za-z0-9._-]?|\.[A-Za-z0-9_-])$` (toString .)) }}
{{- fail (printf "cache.publicRepositories has %v, which is not a repository. Write OWNER/REPO, such as acme/app." .) }}
{{- end }}
{{- end }}
{{- if and .ingress.enabled (not .publicRepositories) }}
{{- fail "cache.ingress would serve nothing. List a repository in cache.publicRepositories." }}
{{- end }}
{{- if and .ingress.enabled (not .ingress.host) }}
{{- fail "cache.ingress needs a name to answer to. Set cache.ingress.host, such as cache.example.com." }}
{{- end }}
{{- else if .ingress.enabled }}
{{- fail "cache.ingress.enabled needs the cache. Set cache.enabled to true, or turn the Ingress off." }}
{{- end }}
{{- end }}
