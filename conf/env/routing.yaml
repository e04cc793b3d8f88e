# The shortest path between two random nodes.
name: routing
schema: rlplat.config.RoutingConfig
adapter: rlplat.envs.tasks.routing.RoutingGame
graph: null # a file of source, target and optional weight; null is the built-in 22-node graph
directed: auto # as the file says, and else both ways; or true or false for every edge
clip_rewards: false
columns: null # source, target and optional weight: by heading, as [from,to,km], or number, as [1,2]
