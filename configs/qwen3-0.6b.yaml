# accelerate launch train/lora.py --config configs/qwen3-0.6b.yaml
# python eval/compare.py base lora --config configs/qwen3-0.6b.yaml
#
# For one GPU with bfloat16. NOT RUN AT FULL SIZE, OR ON A GPU: it is tested on a tiny random model
# with Qwen3's template, and the settings are a starting point.
#
# The model keeps its own template, which already shows tools. Thinking is switched off in the copy
# that is saved with the adapter, so a server needs no `enable_thinking`.

model_name_or_path: Qwen/Qwen3-0.6B
output_dir: runs/qwen3-0.6b
dtype: bfloat16 # on CPU, pass --dtype float32

# The embedded corpus is synthetic. Name your own files here.
dataset_name: synthetic:train
eval_data: synthetic:test
dev_size: 50 # held out of training; their loss and tax are logged five times
max_length: 4096

lora_r: 16 # vLLM serves ranks above 16 only when told to
lora_alpha: 32
lora_dropout: 0.05
lora_target_modules: all-linear

num_train_epochs: 2
per_device_train_batch_size: 8 # short of memory, halve it and double the accumulation
gradient_accumulation_steps: 2 # on N GPUs, divide by N to keep the global batch of 16
train_sampling_strategy: group_by_length # less padding
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_steps: 0.05 # below 1, a share of the run
logging_steps: 10
seed: 0
