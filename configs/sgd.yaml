# accelerate launch train/lora.py --config configs/sgd.yaml
# python eval/compare.py base lora --config configs/sgd.yaml
#
# An assistant that asks in words, calls when it has everything, and reports the result. It learns
# from two services of Schema-Guided Dialogue. docs/reference/data.md says how to fill public/.

model_name_or_path: ibm-granite/granite-4.0-350m
output_dir: runs/sgd

dataset_name: public/sgd-train.jsonl
dev_data: public/sgd-dev.jsonl # the confidence is calibrated on these
eval_data: public/sgd-test.jsonl
tool_prompt: none
call_syntax: llama
max_length: 4096
dtype: float32 # trying int8 would add minutes to training, and a second pass to `compare`

lora_r: 32
lora_alpha: 64
lora_dropout: 0.0
lora_target_modules: all-linear

num_train_epochs: 1
per_device_train_batch_size: 1 # conversation
gradient_accumulation_steps: 1
learning_rate: 5.0e-4
adam_beta2: 0.98
warmup_steps: 10
logging_steps: 20
eval_strategy: "no"
seed: 0

tool_choice: auto
parallel_tool_calls: false
max_new_tokens: 80
