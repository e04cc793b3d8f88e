# Like every preset, this keeps to the cgroup's cores and memory.
defaults: [auto, _self_]

dev_shm_size: 16m # a quarter of what Docker gives by default
