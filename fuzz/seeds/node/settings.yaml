slots: {rauc: true}
reboot: "true"
allowUnsigned: true
trial: 6m
reserve: 16MiB
config: {file: c.json}
network: {}
