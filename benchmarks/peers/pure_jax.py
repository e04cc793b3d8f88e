"""rejax's PPO on gymnax, compiled together with its environment, and without evaluation."""

from peers.timeline import Timeline
from peers.xla import count_parameters, keep_to_cores

ROLLOUTS_A_CALL = 10


def main() -> None:
    timeline = Timeline()
    keep_to_cores(timeline.options["cores"])
    import jax
    import rejax

    settings, agent = timeline.settings, timeline.settings["agent"]
    rollout, network = agent["num_envs"] * agent["unroll_length"], agent["network"]
    ppo = rejax.PPO.create(
        env=settings["env"]["id"],
        agent_kwargs={"hidden_layer_sizes": network["hidden"], "activation": network["activation"]},
        num_envs=agent["num_envs"],
        num_steps=agent["unroll_length"],
        num_epochs=agent["epochs"],
        num_minibatches=rollout // agent["batch_size"],
        learning_rate=agent["lr"],
        max_grad_norm=agent["max_grad_norm"],
        ent_coef=agent["entropy_coef"],
        total_timesteps=ROLLOUTS_A_CALL * rollout,
        eval_freq=ROLLOUTS_A_CALL * rollout,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: None)
    train = jax.jit(lambda state: ppo.train(train_state=state)[0])
    state = jax.jit(ppo.init_state)(jax.random.PRNGKey(settings["seed"]))
    while state.global_step < settings["total_steps"]:
        state = jax.block_until_ready(train(state))
        timeline.mark(int(state.global_step), int(state.actor_ts.step))
    timeline.save(count_parameters([state.actor_ts, state.critic_ts]))


if __name__ == "__main__":
    main()
