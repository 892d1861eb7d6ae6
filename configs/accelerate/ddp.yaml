# accelerate launch --config_file configs/accelerate/ddp.yaml --num_processes 4 \
#     train/lora.py --config configs/qwen3-0.6b.yaml
#
# A whole copy of the model in each process, for training and for eval/compare.py. Without a GPU the
# processes share the CPU, which is the only way that this has been run.

compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2 # over all machines: one for each GPU
mixed_precision: "no" # the recipe's `bf16` decides

# On several machines, also pass --num_machines, --machine_rank and --main_process_ip.
num_machines: 1
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
