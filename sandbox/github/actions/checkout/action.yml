name: Checkout
description: Stands in for actions/checkout, for the commit that started the run.
inputs:
  token: {default: "${{ github.token }}"}
  path: {}
  clean: {default: "true"}
  fetch-depth: {default: "1"}
  fetch-tags: {default: "false"}
  filter: {}
  persist-credentials: {default: "true"}
  show-progress: {default: "true"}
  submodules: {default: "false"}
runs:
  using: node20
  main: main.js
  post: main.js
