"""SBX's PPO, DQN and SAC."""

from operator import attrgetter

from peers.timeline import Timeline
from peers.xla import count_parameters, keep_to_cores

TRAIN_STATES = {
    "ppo": ["policy.actor_state", "policy.vf_state"],
    "dqn": ["policy.qf_state"],
    "sac": ["policy.qf_state", "policy.actor_state", "ent_coef_state"],
}


def main() -> None:
    timeline = Timeline()
    keep_to_cores(timeline.options["cores"])
    import sbx
    import torch

    from peers.baselines import build, learn

    torch.set_num_threads(1)  # It only carries batches out of the buffer.
    model = build(sbx, timeline)
    states = [attrgetter(name) for name in TRAIN_STATES[timeline.settings["agent"]["name"]]]
    learn(model, timeline, lambda: int(states[0](model).step))
    timeline.save(count_parameters(state(model) for state in states))


if __name__ == "__main__":
    main()
