# A small ZTP repository: one site, and one policy with a value for each site.
resources: [fleet.yaml, oslo-1.yaml]
generators: [policies.yaml]
configMapGenerator:
- name: site-values
  namespace: ztp-edge
  literals: [oslo-1-ntp=ntp.oslo.example.net]
  options: {disableNameSuffixHash: true}
