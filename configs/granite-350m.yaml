# feasible-mass mix public/seal-tools.jsonl public/acebench.jsonl \
#     --unserved 1 --written 3 --informal 8 --groups 600 --out public/mix-granite
# accelerate launch train/lora.py --config configs/granite-350m.yaml
# python eval/compare.py base lora --config configs/granite-350m.yaml
#
# A general adapter for a base that can already call tools. It learns when to call, and otherwise
# stays close to the base. On two CPU cores it trains in 42 minutes. docs/results.md has its figures.

model_name_or_path: ibm-granite/granite-4.0-350m
output_dir: runs/granite-350m

dataset_name: public/mix-granite/train.jsonl
data_credit:
  - "Seal-Tools, https://github.com/fairyshine/Seal-Tools (Apache-2.0), cut up and varied. This model must not be scored on it."
  - "ACEBench, https://github.com/chenchen0103/ACEBench (MIT), cut up and varied. This model must not be scored on it."
  - "The model-written tools and requests of feasible-mass (Apache-2.0)."
eval_data:
  - public/bfcl/BFCL_v4_simple_python.json
  - public/bfcl/BFCL_v4_multiple.json
  - public/bfcl/BFCL_v4_parallel.json
  - public/bfcl/BFCL_v4_irrelevance.json
  - public/bfcl/BFCL_v4_live_simple.json
tool_prompt: full # the prompt that the base was trained on
max_length: null # leaving a row out would shift the groups across the batches

lora_r: 16
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

self_distillation: 1.0
max_steps: 140
train_sampling_strategy: sequential # the file is shuffled, in groups of 5 with the same tools
per_device_train_batch_size: 5 # a group's tools are computed once
gradient_accumulation_steps: 1
learning_rate: 5.0e-5 # at 2.0e-4 the calls drifted from the base's, and the training loss doubled
warmup_steps: 10
logging_steps: 10
seed: 0

tool_choice: auto
parallel_tool_calls: true
key_order: any # the adapter keeps the base's own order of keys
