# python scripts/ablation.py public/seal-tools.jsonl public/acebench.jsonl
#
# What the ablation's arms share. The script adds the data, the loss, the seed and the folder.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
max_length: null # the script chooses the rows, so that every arm gets the same

lora_r: 16
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: 16
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
learning_rate: 1.0e-3
warmup_steps: 2
logging_steps: 4

tool_choice: required
parallel_tool_calls: false
max_new_tokens: 128
key_order: schema # one grammar for the base and every arm, so that the loss is all that differs
