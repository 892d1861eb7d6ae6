# accelerate launch --config_file configs/accelerate/fsdp.yaml --num_processes 4 \
#     train/lora.py --config configs/qwen3-4b-qlora.yaml --load_in_4bit false
#
# Shards the base over the GPUs, for one that no single GPU holds. NOT RUN ON A GPU.

compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 2 # over all machines: one for each GPU
mixed_precision: "no" # the recipe's `bf16` decides

fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT # the shards are gathered into an ordinary adapter
  fsdp_cpu_ram_efficient_loading: false # true loads the base once a machine, not once a process
  fsdp_offload_params: false

# On several machines, also pass --num_machines, --machine_rank and --main_process_ip.
num_machines: 1
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
