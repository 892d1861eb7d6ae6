# pip install "bitsandbytes>=0.50"
# accelerate launch train/lora.py --config configs/qwen3-4b-qlora.yaml
# python eval/compare.py base lora --config configs/qwen3-4b-qlora.yaml
#
# QLoRA, for one GPU with bfloat16. NOT RUN AT FULL SIZE, OR ON A GPU: it is tested on a tiny random
# model with this model's template, and the settings are a starting point.

model_name_or_path: Qwen/Qwen3-4B-Instruct-2507 # it has no thinking mode to switch off
output_dir: runs/qwen3-4b-qlora
dtype: bfloat16 # of the computation, and of what stays unquantised. On CPU, pass --dtype float32

load_in_4bit: true # `compare` reads this too; name base:full for the unquantised model
bnb_4bit_quant_type: nf4
use_bnb_nested_quant: true # quantises the blocks' scales as well

# The embedded corpus is synthetic. Name your own files here.
dataset_name: synthetic:train
eval_data: synthetic:test
dev_size: 50 # held out of training; their loss and tax are logged five times
max_length: 4096

lora_r: 16
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: all-linear

num_train_epochs: 2
per_device_train_batch_size: 2
gradient_accumulation_steps: 8 # on N GPUs, divide by N to keep the global batch of 16
activation_checkpointing: true # less memory, for a second forward pass
train_sampling_strategy: group_by_length # less padding
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_steps: 0.05 # below 1, a share of the run
logging_steps: 10
seed: 0

decode_batch_tokens: 16384 # this model's KV cache takes 144 KiB a token
