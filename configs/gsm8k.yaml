# accelerate launch train/lora.py --config configs/gsm8k.yaml
# python eval/compare.py base lora --config configs/gsm8k.yaml --limit 100
#
# Trains on GSM8K's training problems in all three layouts, and evaluates on its test problems.
# docs/reference/data.md says how to fill public/.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/gsm8k

dataset_name:
  - public/gsm8k-train-plain.jsonl
  - public/gsm8k-train-reasoning-first.jsonl
  - public/gsm8k-train-answer-first.jsonl
data_credit:
  - "GSM8K, https://github.com/openai/grade-school-math (MIT), its training split."
eval_data:
  - public/gsm8k-test-plain.jsonl
  - public/gsm8k-test-reasoning-first.jsonl
  - public/gsm8k-test-answer-first.jsonl
max_new_tokens: 256
key_order: schema # two of the layouts differ only in the order of their keys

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
