# c
---
a: &x {b: [1, 0644, 1e3, yes, ~, "t\u00e9"], c: 'q'}
d: |
  two
  lines
e: {<<: *x}
spec:
  items:
  - name: >-
      folded
  - {name: !!str 1}
---
{"kind": "List", "items": [{"a": 1.5}]}
