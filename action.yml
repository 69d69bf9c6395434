name: qtool gate
description: Fails a job for a kernel that is wrong or slower, or a quantized model that is too far from its original.

inputs:
  kernels:
    description: A manifest, or a folder of them. They are verified, and then timed against those of the base commit.
    default: ""
  base:
    description: The commit that has the old kernels. By default that of the pull request; with none, nothing is timed.
    default: ${{ github.event.pull_request.base.sha }}
  gate:
    description: In place of `kernels`, the one command to run, which is verify, bench or eval
    default: ""
  arguments:
    description: What follows each command, quoted as in a shell. Nothing in it is expanded.
    default: ""
  package:
    description: What pip installs, such as a wheel's path or URL. By default this action's own source, which takes Rust and some minutes.
    default: ""

outputs:
  report:
    description: The path of the first command's report, in JUnit for verify and in Markdown for the others
    value: ${{ steps.gate.outputs.report }}
  reports:
    description: The folder with each command's reports, in Markdown and, but for eval, in JUnit
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      env:
        KERNELS: ${{ inputs.kernels }}
        BASE: ${{ inputs.base }}
        GATE: ${{ inputs.gate }}
        ARGUMENTS: ${{ inputs.arguments }}
        PACKAGE: ${{ inputs.package }}
      run: '"$GITHUB_ACTION_PATH/scripts/gate"'
