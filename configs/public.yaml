# accelerate launch train/lora.py --config configs/public.yaml
# python eval/compare.py base lora --config configs/public.yaml --parallel_tool_calls false
#
# Trains on Seal-Tools and ACEBench, and evaluates on BFCL.
# docs/reference/data.md says how to fill public/.
# Never score this adapter on Seal-Tools or ACEBench: it is trained on their test splits.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/public

dataset_name: [public/seal-tools.jsonl, public/acebench.jsonl]
eval_data: [public/bfcl/BFCL_v4_simple_python.json, public/bfcl/BFCL_v4_multiple.json]
max_length: 640 # leaves out the longest tool lists, which cost the most for each call learned

lora_r: 16
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: 80
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
learning_rate: 1.0e-3
warmup_steps: 5
logging_steps: 10
seed: 0
