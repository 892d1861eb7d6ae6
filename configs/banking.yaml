# accelerate launch train/lora.py --config configs/banking.yaml
# python eval/compare.py base lora --config configs/banking.yaml
#
# A voice assistant that makes partial calls, and leaves the asking to the application. It learns
# from distil labs' 50 banking dialogues. docs/reference/data.md says how to fill public/.

model_name_or_path: ibm-granite/granite-4.0-350m
output_dir: runs/banking

dataset_name: public/banking/train.jsonl
eval_data: public/banking/test.jsonl
tools: public/banking/job_description.json
data_credit: distil labs, https://github.com/distil-labs/distil-voice-assistant-banking (Apache-2.0).
tool_prompt: none
call_syntax: llama
no_call_tools: [intent_unclear]
dev_size: 0 # five dialogues would set no threshold, and are a tenth of the data

lora_r: 16
lora_alpha: 64
lora_dropout: 0.0
lora_target_modules: all-linear

swap_values: true
num_train_epochs: 5
per_device_train_batch_size: 2 # conversations
gradient_accumulation_steps: 1
learning_rate: 5.0e-4
adam_beta2: 0.98
warmup_steps: 4
logging_steps: 20
seed: 0

tool_choice: required # every turn is a call, also a greeting
parallel_tool_calls: false
max_new_tokens: 64
