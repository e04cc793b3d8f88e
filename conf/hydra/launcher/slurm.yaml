# submitit_slurm, set to checkpoint before its time is up and to go on in a new allocation.
defaults: [submitit_slurm, _self_]

# null asks for what each job is planned to use.
cpus_per_task: null
mem_gb: null
gpus_per_node: null
timeout_min: 240
signal_delay_s: 180 # the warning before the time limit
max_num_timeout: 20 # requeues
