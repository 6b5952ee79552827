name: Download an artifact
description: Stands in for actions/download-artifact, for one named artifact.
inputs:
  name: {required: true}
  path: {}
runs:
  using: node20
  main: main.js
