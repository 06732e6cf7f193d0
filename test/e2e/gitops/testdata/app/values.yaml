class: ""
version: one
size: 1Gi
keep: false
