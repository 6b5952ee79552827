name: Upload an artifact
description: Stands in for actions/upload-artifact, for one file or folder.
inputs:
  name: {default: artifact}
  path: {required: true}
  retention-days: {}
runs:
  using: node20
  main: main.js
