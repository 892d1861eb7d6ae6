#!/usr/bin/env bash
# Installs, and runs the tests. Arguments go to pytest.
set -eo pipefail
source "$(dirname "$0")/setup.sh"
# BFCL's own checker is the oracle for ours. Its dependencies serve only its model clients.
pip install --quiet --no-deps bfcl-eval==2026.3.23
pytest "$@"
