# Copy this to .github/workflows/ in the repository that holds topology.yaml. It needs:
#   - the variables AMQPROUTE_REPOSITORY and AMQPROUTE_REF, which name your copy of amqproute;
#   - the secret AMQPROUTE_PLAN_URL, of a user with the management tag and empty permissions;
#   - in the environment "production", the secret AMQPROUTE_URL, of a user who may change the vhost;
#   - a runner that can reach the broker.
name: topology

on:
  pull_request:
    paths: [topology.yaml]
  push:
    branches: [main]
    paths: [topology.yaml]
  workflow_dispatch:
    inputs:
      migrate:
        description: Migrate queues whose settings differ (pause default-exchange publishers first)
        type: boolean

permissions:
  contents: read

defaults:
  run:
    shell: bash # with pipefail, so that a failure before a pipe fails the step

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.AMQPROUTE_REPOSITORY }}
          ref: ${{ vars.AMQPROUTE_REF }}
          path: .amqproute
      - uses: actions/setup-go@v5
        with:
          go-version-file: .amqproute/go.mod
          cache-dependency-path: .amqproute/go.sum
      - run: go -C .amqproute install ./cmd/amqproute

      - name: Check
        run: amqproute check --strict --format github
      - name: Plan
        if: github.event.pull_request.head.repo.full_name == github.repository # a fork gets no secrets
        env:
          AMQPROUTE_URL: ${{ secrets.AMQPROUTE_PLAN_URL }}
        run: amqproute plan | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"

  apply:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    environment: production
    concurrency:
      group: topology
      cancel-in-progress: false # a migration should run to its end
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.AMQPROUTE_REPOSITORY }}
          ref: ${{ vars.AMQPROUTE_REF }}
          path: .amqproute
      - uses: actions/setup-go@v5
        with:
          go-version-file: .amqproute/go.mod
          cache-dependency-path: .amqproute/go.sum
      - run: go -C .amqproute install ./cmd/amqproute

      - name: Apply
        env:
          AMQPROUTE_URL: ${{ secrets.AMQPROUTE_URL }}
          MIGRATE: ${{ inputs.migrate == true }}
        run: amqproute apply --prune-bindings --migrate="$MIGRATE"
