# What `auto` resolves to is saved with the run, and a resume reuses it.
device: auto # cpu, cuda or cuda:N
learners: 1 # processes that share the run, each with its own device and environments
num_workers: auto # 0 steps the environments in the main process
threads: auto # of PyTorch, in the main process
precision: auto # 32 or bf16
compile: auto # true or false; auto is judged anew from the settings at each start
shm_size: auto # the most shared memory to use, such as 512m, 2GB or 2GiB
dev_shm_size: auto # the room to assume in /dev/shm, which only systems without memfd use
parallel_jobs: auto # jobs of a sweep that run at once
