# A small ZTP repository: one site, and one policy with a value for each site.
resources: [fleet.yaml, oslo-1.yaml]
generators: [policies.yaml]
