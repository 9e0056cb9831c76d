layer: Metadata
config: {envParams: {A: {desc: d, type: INTEGER, action: REBOOT, intVal: {allowedRanges: [[1, 5]], allowedValues: [9]}}, B: {desc: d, type: STRING, action: NO_ACTION, strVal: {regexMatches: "a+", intRanges: [[0, 1]]}}, M: {desc: d, type: MAP, action: NO_ACTION, mapVal: {type: OBJECT, objVal: {properties: {p: {desc: d, type: FLOAT}}}}}, C: {__copy_block__: envParams.A}}}
---
layer: Network
config: {envParams: {A: 3, B: aa, M: {k: {p: 1.5}}}, popParams: {POP_IFACE: up, POP_ADDR: "2001:db8::2/64", GW_ADDR: "fe80::1", POP_BGP_ROUTING: "1"}, bgpParams: {localAsn: 1, cpeNetworkPrefix: "2001:db8:1::/48", neighbors: {"0": {asn: 2, ipv6: "2001:db8::1"}}}, kvstoreParams: {e2e-network-prefix: "2001:db8:2::/56,64", e2e-ctrl-url: "tcp://[::1]:7007"}, cpeConfig: {lan: {prefix: "2001:db8:1::/64", dhcpRelay: {dhcpServerIp: "2001:db8::9", option37EnterpriseId: 1, option37RemoteId: "00:11:22:33:44:55"}}}}
