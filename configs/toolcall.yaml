# accelerate launch train/lora.py --config configs/toolcall.yaml
# python eval/compare.py base lora
#
# Teaches a model one fixed set of tools, on two CPU cores. A flag overrides any key. Settings that
# depend on the data are chosen from it, so this config also works for your own tools:
#   accelerate launch train/lora.py --tools tools.json --dataset_name train.jsonl

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/toolcall

# The embedded corpus is synthetic. Name your own files here, one or a list.
dataset_name: [synthetic:assistant-train, synthetic:dialogue-train]
eval_data: [synthetic:assistant-test, synthetic:dialogue-test]
tool_prompt: auto # the adapter learns the tools if they are fixed; otherwise they go in the prompt
max_length: 4096 # a longer example is left out and reported, never cut

lora_r: 16 # vLLM serves ranks above 16 only when told to
lora_alpha: 128
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: auto # one epoch, or up to ten where that would be under 800 examples
per_device_train_batch_size: 1 # raise it on a GPU. On CPU only the product of these two counts
gradient_accumulation_steps: 8 # fewer are taken if a row is a whole conversation
learning_rate: 1.0e-3
adam_beta2: 0.98
warmup_steps: 2
logging_steps: 10
seed: 0

# dev_size: 20 # held out to set the thresholds, in place of a tenth; their loss and tax are logged
# save_steps: 25 # keeps checkpoints. A killed run resumes without it too
# push_to_hub: true # private unless hub_private_repo is false; needs HF_TOKEN or `hf auth login`
# hub_model_id: USER/NAME

# The adapter stores both settings, and `compare` and `export` use them. For `serve`, tool_choice
# defaults to auto.
tool_choice: null # auto if some reference is a plain reply, else required
parallel_tool_calls: null # true if some reference has several calls
