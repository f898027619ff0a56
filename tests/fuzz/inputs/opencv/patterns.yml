%YAML:1.0
---
patterns:
  rows:
    split: { c: width }
    fuse: { src: [x, y, co], dst: block }
    parallel: block
    vectorize: { ci: width }
scheduling:
  second:
    pattern: rows
    params: { width:4 }
