bf16: false
dataset_name:
- synthetic:train
dtype: float32
eval_data:
- synthetic:test
gradient_accumulation_steps: 4
learning_rate: 0.001
logging_steps: 4.0
lora_dropout: 0.0
lora_target_modules:
- all-linear
max_steps: 20
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/toolcall
per_device_train_batch_size: 1
save_strategy: 'no'
seed: 0
use_cpu: true
use_peft: true
warmup_steps: 2.0
