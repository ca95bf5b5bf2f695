name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  DLOCK_SERVERS: containers

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/lint
      - run: scripts/install actionlint && ~/.cache/dlock/actionlint/bin/actionlint

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # The least version that the crates state.
      - run: rustup default 1.95
      - run: scripts/package

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        name:
          - unit
          - memory
          - cli
          - memcached
          - redis
          - redlock
          - redlock5
          - redis-replica
          - redis-sentinel
          - redis-cluster
          - redis-secure
          - redis8
          - valkey
          - mysql
          - mysql-semisync
          - mysql-secure
          - mysql8
          - mysql9
          - etcd
          - etcd-cluster
          - etcd-secure
          - zk
          - zk-cluster
          - zk-secure
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
        with:
          shared-key: test
      - if: contains(fromJSON('["redis8", "valkey", "mysql8", "mysql9"]'), matrix.name)
        uses: mamba-org/setup-micromamba@v2
      - run: scripts/test ${{ matrix.name }}
