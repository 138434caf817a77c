# Two GPUs on one machine. A run's batch is split among the processes, so their number must divide it.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: bf16
