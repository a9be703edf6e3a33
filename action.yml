name: onus
description: Holds findings against the repository, traces deleted security fixes, judges a fix by its tests, and repeats recorded observations.
inputs:
  gate:
    description: Reports to hold against the repository; a pattern such as findings/*.md
  verify:
    description: With "true", the gate runs each finding's proof in the sandbox
  history:
    description: The base of the change, such as HEAD^1 for a pull request's merge. The checkout needs fetch-depth 0
  change:
    description: The base of a fix, such as HEAD^1. Its tests must fail there and pass here. The checkout needs fetch-depth 0
  test:
    description: The shell command that runs the tests for `change`, once the dependencies are installed
  replay:
    description: Bundles whose observations to repeat; a pattern
  target:
    description: Where the binary of those bundles is
  authorization:
    description: Why that binary may be analysed
runs:
  using: composite
  steps:
    - name: Install onus
      shell: bash
      run: command -v onus || cargo install --locked --path "$GITHUB_ACTION_PATH/crates/onus"
    - name: Check
      shell: bash
      # Inputs travel in variables, so that none is read as a command.
      env:
        GATE: ${{ inputs.gate }}
        VERIFY: ${{ inputs.verify }}
        HISTORY: ${{ inputs.history }}
        CHANGE: ${{ inputs.change }}
        TEST: ${{ inputs.test }}
        REPLAY: ${{ inputs.replay }}
        ONUS_TARGET: ${{ inputs.target }}
        ONUS_AUTHORIZATION: ${{ inputs.authorization }}
      run: |
        [ -n "$GATE$HISTORY$CHANGE$REPLAY" ] || { echo "not evaluable: give gate, history, change or replay" >&2; exit 2; }
        [ "$VERIFY" != true ] || export ONUS_VERIFY=1
        check="$GITHUB_ACTION_PATH/packaging/check" failed=0 IFS=$'\n'
        [ -z "$GATE" ] || "$check" gate $GATE || failed=$?
        [ -n "$HISTORY" ] || echo "::warning title=onus::history is empty, so deleted security fixes were not looked for"
        [ -z "$HISTORY" ] || "$check" history --base="$HISTORY" || failed=$?
        [ -z "$CHANGE$TEST" ] || "$check" change "$CHANGE" "$TEST" || failed=$?
        [ -z "$REPLAY" ] || "$check" replay $REPLAY || failed=$?
        exit "$failed"
