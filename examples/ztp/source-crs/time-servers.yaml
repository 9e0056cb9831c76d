apiVersion: v1
kind: ConfigMap
metadata: {name: time-servers, namespace: default}
data: {servers: ntp.example.net}
