# accelerate launch train/lora.py --config configs/snips.yaml
# python eval/compare.py lora --config configs/snips.yaml
#
# A specialist on SNIPS's seven tools, in about 12 minutes on two CPU cores. docs/results.md has the
# figures, and docs/reference/data.md says how to fill public/.

model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/snips

dataset_name: [public/snips-train.jsonl, public/clinc-train.jsonl]
dev_data: [public/snips-dev.jsonl, public/clinc-dev.jsonl] # the confidence is calibrated on these
eval_data: [public/snips-test.jsonl, public/clinc-test.jsonl]
tool_prompt: none
call_syntax: llama # bare JSON

lora_r: 32
lora_alpha: 128
lora_dropout: 0.0
lora_target_modules: all-linear

max_steps: 600 # 9,600 of the 17,135 examples
per_device_train_batch_size: 16
gradient_accumulation_steps: 1
learning_rate: 1.0e-3
adam_beta2: 0.98
warmup_steps: 10
logging_steps: 25
eval_strategy: "no" # the development loss would take a tenth of the time
save_steps: 100 # keeps checkpoints, so that the run can be continued
seed: 0

tool_choice: auto
parallel_tool_calls: false
