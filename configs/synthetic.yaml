# accelerate launch train/lora.py --config configs/synthetic.yaml
# python eval/compare.py base lora --config configs/synthetic.yaml --parallel_tool_calls false
#
# A short run with the tools in the prompt, tested on tools that training lacks.
# Any key can be overridden by a flag: --max_steps 300.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/synthetic

# The embedded corpus is synthetic. Name your own files here, one or a list.
dataset_name: synthetic:train
eval_data: synthetic:test
max_length: 1024 # a longer example is left out and reported, never cut

lora_r: 16 # vLLM serves ranks above 16 only when told to
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: 20 # 80 examples: enough for the form of a call, too few for good choices
per_device_train_batch_size: 1 # raise it on a GPU
gradient_accumulation_steps: 4
learning_rate: 1.0e-3
warmup_steps: 2
logging_steps: 4
seed: 0

# dev_size: 20 # held out of training; their loss and tax are logged
# save_steps: 5 # keeps checkpoints. A killed run resumes without it too
# push_to_hub: true # private unless hub_private_repo is false; needs HF_TOKEN or `hf auth login`
# hub_model_id: USER/NAME

# Decoding. Both settings hold for a whole data file, in every cell.
tool_choice: required # auto also allows a reply in plain text
parallel_tool_calls: null # null: true if a training reference has several calls
