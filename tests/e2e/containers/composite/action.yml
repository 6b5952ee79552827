outputs:
  said:
    value: ${{ steps.inner.outputs.said }}
runs:
  using: composite
  steps:
    - id: inner
      shell: sh
      run: |
        mkdir "$HOME/bin" && printf '#!/bin/sh\necho added\n' >"$HOME/bin/added" && chmod +x "$HOME/bin/added"
        echo "$HOME/bin" >>"$GITHUB_PATH"
        echo FROM_FILE=file >>"$GITHUB_ENV"
        echo said=composite >>"$GITHUB_OUTPUT"
