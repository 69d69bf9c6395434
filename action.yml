name: qtool gate
description: Fails a job for a kernel that is wrong or slower, or a quantized model that is too far from its original.

inputs:
  gate:
    description: verify, bench or eval
    required: true
  arguments:
    description: What follows the command, quoted as in a shell. Nothing in it is expanded.
    default: ""
  package:
    description: What pip installs, such as a wheel's path or URL. By default this action's own source, which takes Rust and some minutes.
    default: ""

outputs:
  report:
    description: The path of the report, in JUnit for verify and in Markdown for the others
    value: ${{ steps.gate.outputs.report }}

runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      env:
        GATE: ${{ inputs.gate }}
        ARGUMENTS: ${{ inputs.arguments }}
        PACKAGE: ${{ inputs.package }}
      run: '"$GITHUB_ACTION_PATH/scripts/gate"'
