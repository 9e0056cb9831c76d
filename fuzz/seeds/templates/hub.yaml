a: '{{hub fromConfigMap "" "m" .ManagedClusterName | toInt hub}}'
{{hub- range $i, $it := (lookup "v1" "Pod" "" "").items hub}}
k{{hub $i hub}}: {{hub printf "%5.2f %q" $it.n "x" | indent 2 hub}}
{{hub- end hub}}
