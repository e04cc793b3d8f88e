_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher
ray:
  init:
    address: null # null starts a Ray on this machine; `auto` or HOST:PORT joins a cluster
    include_dashboard: false
    log_to_driver: false # each job has its own train.log
    logging_level: error
    _node_ip_address: null # 127.0.0.1 for a Ray of our own; in a cluster, Ray finds it
  remote:
    # For each job. null asks for what the job is planned to use.
    num_cpus: null
    num_gpus: null
    memory: null # in bytes
    max_calls: 1 # a fresh process for each job
    max_retries: 3 # after a crash or a lost node; the job goes on from its checkpoint
