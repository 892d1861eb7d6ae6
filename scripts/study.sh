#!/usr/bin/env bash
# Rebuilds the experiments of docs/results.md under runs/: all of them, or those that are named.
# A finished one is left as it is, and interrupted decoding resumes.
set -eo pipefail

known=(interaction sizes impulse dose geometry toy)
for name in "$@"; do
  if ! printf '%s\n' "${known[@]}" | grep -qxF -- "$name"; then
    echo "error: there is no experiment $name. Name any of: ${known[*]}." >&2
    exit 2
  fi
done
source "$(dirname "$0")/setup.sh"

# This recipe's prompt is the base's own, and all models get one key order, so that tuning is all that differs.
config=configs/public.yaml
larger=HuggingFaceTB/SmolLM2-360M-Instruct

train() {
  local folder=$1
  shift
  [ -e "$folder/adapter_config.json" ] ||
    accelerate launch --quiet train/lora.py --config $config --output_dir "$folder" "$@"
}

study() {
  python eval/study.py "$@" --config $config --data public/bfcl/BFCL_v4_simple_python.json \
    --tool_choice required --parallel_tool_calls false --key_order schema
}

run() {
  case $1 in
    sizes | toy) ;;
    *) train runs/tuned-135m --save_steps 2 --save_only_model ;;
  esac
  case $1 in
    interaction) study interaction base runs/tuned-135m/checkpoint-{2,4,8,16,80} --limit 60 ;;
    sizes)
      train runs/brief-135m --max_steps 30
      train runs/brief-360m --max_steps 30 --model_name_or_path $larger
      study sizes base runs/brief-135m $larger runs/brief-360m \
        HuggingFaceTB/SmolLM2-1.7B-Instruct ibm-granite/granite-4.0-350m --limit 60 --decode_batch_tokens 12000
      ;;
    impulse | geometry) study "$1" base runs/tuned-135m --limit 100 ;;
    dose) study dose runs/tuned-135m --limit 100 ;;
    toy) python eval/study.py toy ;;
  esac
}

for name in "${@:-${known[@]}}"; do
  [ -e "runs/study-$name/study.json" ] || run "$name"
  echo "$name: runs/study-$name/table.md"
done
