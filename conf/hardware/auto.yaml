# What `auto` resolves to is saved with the run, and a resume reuses it.
device: auto # cpu, cuda or cuda:N
learners: 1 # processes that share the run, each with its own device and environments
num_workers: auto # 0 steps the environments in the main process
threads: auto # of PyTorch, in the main process
precision: auto # 32 or bf16
tf32: false # true lets a GPU multiply float32 with 10 bits of mantissa
replay: auto # device or host: whether a GPU run keeps replay on the GPU, or in RAM
compile: auto # true or false; auto is judged anew from the settings at each start
shm_size: auto # the most shared memory to use, such as 512m, 2GB or 2GiB
dev_shm_size: auto # the room to assume in /dev/shm, which only systems without memfd use
parallel_jobs: auto # jobs of a sweep that run at once
