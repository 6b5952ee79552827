inputs:
  odd-name: {}
runs: {using: node20, main: main.js}
