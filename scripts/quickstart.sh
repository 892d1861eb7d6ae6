#!/usr/bin/env bash
# Installs, trains an adapter and prints the table. Flags, such as --overwrite, go to both commands.
set -eo pipefail
source "$(dirname "$0")/setup.sh"
accelerate launch --quiet train/lora.py --config configs/toolcall.yaml "$@"
python eval/compare.py base lora "$@"
