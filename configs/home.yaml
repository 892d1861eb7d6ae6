# accelerate launch train/lora.py --config configs/home.yaml
# python eval/compare.py base:14shot lora --config configs/home.yaml
#
# A specialist that names the devices of a home that it has never seen. Each row carries its home
# as a catalogue. docs/reference/data.md says how to fill public/.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/home

dataset_name: public/home-train.jsonl
eval_data: public/home-test.jsonl
tool_prompt: none
call_syntax: llama

lora_r: 16
lora_alpha: 128
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: auto # one epoch
per_device_train_batch_size: 8
gradient_accumulation_steps: 1
learning_rate: 1.0e-3
adam_beta2: 0.98
warmup_steps: 4
logging_steps: 25
seed: 0

tool_choice: required
parallel_tool_calls: false
max_new_tokens: 64
