apiVersion: waveguide.dev/v1alpha1
kind: MaintenanceWindow
metadata: {name: n}
spec: {timeZone: UTC, open: [{days: [Mon], start: "23:00", duration: 5h}], freezes: [{from: "2026-12-20T00:00:00", until: "2027-01-04T00:00:00"}]}
