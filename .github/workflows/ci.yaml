name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The real-kubelet tier needs root.
      - run: sudo env "PATH=$PATH" .ci/run

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v5
        with:
          version: v4.2.0
      - uses: helm/kind-action@v1
        with:
          version: v0.30.0
          install_only: true
      - name: Allow five nodes their file watches
        run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
      - run: make e2e-kind
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: kind-logs
          path: .kind/logs
          include-hidden-files: true
