#!/usr/bin/env bash
# Installs, and runs the tests. Arguments go to pytest.
set -eo pipefail
source "$(dirname "$0")/setup.sh"
# BFCL's own checker is the oracle for ours. Its dependencies serve only its model clients.
pip install --quiet --no-deps bfcl-eval==2026.3.23
# Tiny models are bound by Python, so two processes are faster, if their idle threads sleep.
OMP_WAIT_POLICY=PASSIVE pytest --numprocesses 2 "$@"
