# feasible-mass mix public/seal-tools.jsonl public/acebench.jsonl
# accelerate launch train/lora.py --config configs/smollm2-360m.yaml
# python eval/compare.py lora --config configs/smollm2-360m.yaml
#
# The 135M recipe for the larger model, with fewer steps. docs/results.md has its figures.

model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
output_dir: runs/smollm2-360m

dataset_name: public/mix/train.jsonl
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
tool_prompt: short
max_length: null # leaving a row out would shift the groups across the batches

lora_r: 32
lora_alpha: 64
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: 600
train_sampling_strategy: sequential # the file is shuffled, in groups of 4 with the same tools
per_device_train_batch_size: 4 # a group's tools are computed once
gradient_accumulation_steps: 1
learning_rate: 5.0e-4
warmup_steps: 20
logging_steps: 50
seed: 0

tool_choice: auto
parallel_tool_calls: true
