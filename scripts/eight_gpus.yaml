# Accelerate's settings for one machine with eight GPUs. Use fp16 on cards that lack bf16.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
mixed_precision: bf16
use_cpu: false
