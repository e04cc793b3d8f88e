name: tensor
schema: rlplat.envs.adapters.tensor.TensorConfig
adapter: rlplat.envs.adapters.tensor.TensorGame
id: CartPole-v1 # or Pendulum-v1, Acrobot-v1, MountainCar-v0, or module:ClassName of your own
kwargs: {} # for the task's constructor: +env.kwargs.NAME=VALUE
channels: auto # of images: first or last, where their shape does not tell
