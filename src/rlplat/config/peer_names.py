"""What other libraries call rlplat's settings: for the refusal of such a name, and for the docs.

The facts are those of Stable-Baselines3 2.9 with RL Zoo, of CleanRL and of EPyMARL.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class Agents(NamedTuple):
    """A family of agents. It is known by a setting, so that a user's own agent can belong to it."""

    setting: str | None
    shipped: tuple[str, ...]

    def include(self, keys: Collection[str]) -> bool:
        """Whether an agent with these dotted keys is of the family."""
        return self.setting is None or self.setting in keys


ALL = Agents(None, ())
PPO = Agents("agent.clip", ("ppo", "mappo", "ppo_lagrangian"))
GAE = Agents("agent.gae_lambda", (*PPO.shipped, "a3c"))
POLICY_GRADIENT = Agents("agent.entropy_coef", (*GAE.shipped, "impala"))
QRDQN = Agents("agent.quantiles", ("qrdqn",))
DQN = Agents("agent.prioritised", ("dqn", "qrdqn"))
TEAM_Q = Agents("agent.replay", ("iql", "vdn", "qmix"))
Q = Agents("agent.double", (*DQN.shipped, "async_q", *TEAM_Q.shipped, "cql"))
EPSILON = Agents("agent.epsilon_start", (*DQN.shipped, "async_q", *TEAM_Q.shipped, "pqn"))
EPOCHS = Agents("agent.epochs", (*PPO.shipped, "pqn"))
SAC = Agents("agent.learn_alpha", ("sac", "crossq"))
TD3 = Agents("agent.target_noise", ("td3", "maddpg", "td3_bc"))
DELAYED = Agents("agent.policy_delay", (*TD3.shipped, "crossq"))
TWIN_CRITIC = Agents("agent.critic_lr", (*SAC.shipped, *TD3.shipped, "implicit_q"))
REPLAY = Agents("agent.buffer_size", (*DQN.shipped, *TEAM_Q.shipped, *SAC.shipped, "td3", "maddpg"))
N_STEP = Agents("agent.n_step", (*Q.shipped, *TWIN_CRITIC.shipped))


class Row(NamedTuple):
    """Of a library's rows with one name, an agent takes the first whose family includes it."""

    names: str
    """With spaces between them."""
    agents: Agents
    key: str | None
    """None where rlplat has no such setting."""
    note: str = ""
    """In Markdown, with nothing but code spans."""


_ALWAYS_STANDARDISED = "Advantages are always standardised in each minibatch."
_HARD_TARGET = "The target network is copied whole, every `agent.target_every` updates."
_EVERY_UPDATE = "`sac` moves its targets at every update, and `crossq` has none."
_EPSILON_STEPS = "Ours counts steps: multiply the fraction by `total_steps`."
_DEVICE = "Write `cpu` or `cuda`. The default, `auto`, chooses for you."
_WANDB = "Add `logger=wandb`. Every run also goes to MLflow."
_TENSORBOARD = "Add `logger=tensorboard`. Every run also goes to MLflow."
_ALWAYS_SAVED = "Checkpoints are always saved, every `checkpoint.every` steps and at the end."

_SB3 = (
    Row("total_timesteps n_timesteps", ALL, "total_steps"),
    Row("n_envs", ALL, "agent.num_envs"),
    Row("learning_rate", SAC, "agent.lr",
        "Ours is the actor's alone. Give `agent.critic_lr` and `agent.alpha_lr` the same value."),
    Row("learning_rate", TD3, "agent.lr",
        "Ours is the actor's alone. Give `agent.critic_lr` the same value."),
    Row("learning_rate", ALL, "agent.lr"),
    Row("n_steps", POLICY_GRADIENT, "agent.unroll_length"),
    Row("n_steps", N_STEP, "agent.n_step"),
    Row("goal_selection_strategy", REPLAY, "agent.hindsight"),
    Row("n_sampled_goal", REPLAY, "agent.hindsight_goals"),
    Row("n_epochs", EPOCHS, "agent.epochs"),
    Row("clip_range", PPO, "agent.clip"),
    Row("clip_range_vf", PPO, "agent.value_clip",
        "Ours takes the larger of the clipped and unclipped losses, and theirs the clipped loss."),
    Row("target_kl", PPO, "agent.target_kl"),
    Row("ent_coef", POLICY_GRADIENT, "agent.entropy_coef"),
    Row("ent_coef", SAC, "agent.alpha",
        "For `auto`, set `agent.alpha=1`. For a fixed number, add `agent.learn_alpha=false`."),
    Row("vf_coef", POLICY_GRADIENT, "agent.value_coef"),
    Row("normalize_advantage", PPO, None, _ALWAYS_STANDARDISED),
    Row("normalize", PPO, "agent.normalise_obs", "For `true`, also set `agent.normalise_rewards`."),
    Row("normalize", ALL, "agent.normalise_obs", "Only `ppo` and `mappo` can normalise rewards."),
    Row("norm_obs", ALL, "agent.normalise_obs"),
    Row("norm_reward", PPO, "agent.normalise_rewards"),
    Row("clip_obs clip_reward", ALL, None, "Normalised values are always clipped at 10."),
    Row("use_sde sde_sample_freq use_sde_at_warmup", ALL, None,
        "There is no state-dependent exploration. Noise is drawn afresh at each step."),
    Row("train_freq gradient_steps", REPLAY, "agent.update_every",
        "Ours is the steps for each update: `train_freq * n_envs / gradient_steps`, or 1 for "
        "`gradient_steps: -1`. For their bursts, set `agent.updates_at_once` to `gradient_steps`."),
    Row("target_update_interval", Q, "agent.target_every",
        "Theirs counts steps, and ours updates: divide it by the steps for each update. If it is "
        "below `train_freq * n_envs`, use the value of `gradient_steps`."),
    Row("target_update_interval", SAC, None, _EVERY_UPDATE),
    Row("tau", Q, None, _HARD_TARGET),
    Row("exploration_initial_eps", EPSILON, "agent.epsilon_start"),
    Row("exploration_final_eps", EPSILON, "agent.epsilon_end"),
    Row("exploration_fraction", EPSILON, "agent.epsilon_steps", _EPSILON_STEPS),
    Row("target_entropy", SAC, "agent.target_entropy",
        "Ours is for each number in an action: divide theirs by the action's size. `auto` is -1."),
    Row("action_noise noise_std", TD3, "agent.exploration_noise", "Give the standard deviation."),
    Row("noise_type", TD3, None, "The noise is always Gaussian."),
    Row("target_policy_noise", TD3, "agent.target_noise"),
    Row("optimize_memory_usage replay_buffer_class replay_buffer_kwargs", REPLAY, None),
    Row("policy", ALL, None,
        "The encoder follows from the observation space. For an LSTM, set `agent.recurrent=true`."),
    Row("policy_kwargs", ALL, "agent.network",
        "`net_arch` is `agent.network.hidden`, and `activation_fn` is `agent.network.activation`."),
    Row("net_arch", ALL, "agent.network.hidden", "Give one list, for both actor and critic."),
    Row("activation_fn", ALL, "agent.network.activation", "Write `relu`, `leaky_relu` or `tanh`."),
    Row("features_extractor_class features_extractor_kwargs", ALL, "agent.network.encoder"),
    Row("share_features_extractor", POLICY_GRADIENT, "agent.critic",
        "`shared` shares the hidden layers as well as the encoder. `separate` shares nothing."),
    Row("ortho_init", POLICY_GRADIENT, None, "The first weights are always orthogonal."),
    Row("log_std_init", POLICY_GRADIENT, "agent.initial_log_std"),
    Row("lstm_hidden_size", ALL, "agent.network.core_size", "Also set `agent.recurrent=true`."),
    Row("n_quantiles", QRDQN, "agent.quantiles"),
    Row("n_critics", TWIN_CRITIC, "agent.critics"),
    Row("optimizer_class optimizer_kwargs use_rms_prop rms_prop_eps", ALL, "agent.optimizer",
        "Name the class and its arguments, as in `{_target_:torch.optim.RMSprop,eps:1e-5}`."),
    Row("env_kwargs", ALL, "env.kwargs"),
    Row("env_wrapper", ALL, "env.wrappers", "`env=atari` has the usual Atari wrappers built in."),
    Row("frame_stack", ALL, "env.wrappers",
        "Add `{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:4}` to the list. "
        "`env=atari` stacks four frames already."),
    Row("eval_freq", ALL, "eval.every",
        "Ours counts the steps of all environments, as RL Zoo's does. Multiply the value of an "
        "`EvalCallback` by `n_envs`."),
    Row("n_eval_episodes eval_episodes", ALL, "eval.episodes"),
    Row("deterministic", ALL, "eval.greedy"),
    Row("save_freq", ALL, "checkpoint.every", "It counts steps as `eval.every` does."),
    Row("tensorboard_log", ALL, None, _TENSORBOARD),
)  # fmt: skip

_CLEANRL = (
    Row("env_id", ALL, "env.id", "Choose `env=gym` with it."),
    Row("total_timesteps", ALL, "total_steps"),
    Row("learning_rate", TD3, "agent.lr",
        "Ours is the actor's alone. Give `agent.critic_lr` the same value."),
    Row("learning_rate", ALL, "agent.lr"),
    Row("anneal_lr", ALL, "agent.lr_decay_steps",
        "Set it to `total_steps`, with `agent.lr_final_fraction=0`."),
    Row("num_steps", POLICY_GRADIENT, "agent.unroll_length"),
    Row("num_steps", EPOCHS, "agent.unroll_length"),
    Row("q_lambda", EPSILON, "agent.td_lambda"),
    Row("num_minibatches", EPOCHS, "agent.batch_size",
        "Ours is the size of a minibatch: `num_envs * num_steps / num_minibatches`."),
    Row("minibatch_size", EPOCHS, "agent.batch_size"),
    Row("batch_size", PPO, "agent.batch_size", "Theirs is a whole rollout, and ours a minibatch."),
    Row("update_epochs", EPOCHS, "agent.epochs"),
    Row("clip_coef", PPO, "agent.clip"),
    Row("clip_vloss", PPO, "agent.value_clip", "Ours is a number: give it that of `clip_coef`."),
    Row("target_kl", PPO, "agent.target_kl",
        "Theirs is checked after each epoch. Ours stops at a minibatch that passes 1.5 times it."),
    Row("norm_adv", PPO, None, _ALWAYS_STANDARDISED),
    Row("ent_coef", POLICY_GRADIENT, "agent.entropy_coef"),
    Row("vf_coef", POLICY_GRADIENT, "agent.value_coef",
        "Halve their value: their value loss has a factor of 0.5, and ours has none."),
    Row("start_e", EPSILON, "agent.epsilon_start"),
    Row("end_e", EPSILON, "agent.epsilon_end"),
    Row("exploration_fraction", EPSILON, "agent.epsilon_steps", _EPSILON_STEPS),
    Row("train_frequency", REPLAY, "agent.update_every"),
    Row("target_network_frequency", Q, "agent.target_every",
        "Theirs counts steps, and ours updates: divide it by `train_frequency`."),
    Row("target_network_frequency", SAC, None, _EVERY_UPDATE),
    Row("tau", Q, None, _HARD_TARGET),
    Row("prioritized_replay_alpha", DQN, "agent.priority_alpha",
        "Also set `agent.prioritised=true`."),
    Row("prioritized_replay_beta", DQN, "agent.priority_beta",
        "To raise it to 1 during training, set `agent.priority_beta_steps`."),
    Row("n_atoms v_min v_max", Q, None, "There is no C51. The nearest is `agent=qrdqn`."),
    Row("policy_lr", TWIN_CRITIC, "agent.lr"),
    Row("q_lr", SAC, "agent.critic_lr", "Give `agent.alpha_lr` the same value."),
    Row("autotune", SAC, "agent.learn_alpha", "Theirs then starts from `agent.alpha=1`."),
    Row("policy_frequency", DELAYED, "agent.policy_delay"),
    Row("policy_frequency", SAC, None, "The actor learns at every update."),
    Row("policy_noise", TD3, "agent.target_noise"),
    Row("noise_clip", TD3, "agent.target_noise_clip"),
    Row("cuda", ALL, "hardware.device", _DEVICE),
    Row("capture_video", ALL, "eval.video_every", "Ours is the number of steps between videos."),
    Row("exp_name", ALL, "tracking.name"),
    Row("track wandb_project_name wandb_entity", ALL, None, _WANDB),
    Row("save_model", ALL, None, _ALWAYS_SAVED),
)  # fmt: skip

_EPYMARL = (
    Row("t_max", ALL, "total_steps"),
    Row("env_args", ALL, "env.kwargs", "Its `key` is `env.id`, and its `map_name` is `env.map`."),
    Row("env_args.key", ALL, "env.id", "Choose `env=lbf`, `mpe`, `pettingzoo` or `gym` with it."),
    Row("env_args.map_name", ALL, "env.map", "`env=smax` has SMAC's maps, in another simulator."),
    Row("batch_size_run", TEAM_Q, "agent.num_envs",
        "They update once for this many episodes. For that, give `agent.update_every` the same "
        "value, with `agent.update_unit=episodes`."),
    Row("batch_size_run", ALL, "agent.num_envs"),
    Row("batch_size", TEAM_Q, "agent.batch_size",
        "Theirs counts episodes. Ours counts sequences, or episodes with `agent.replay=episodes`."),
    Row("batch_size", PPO, "agent.batch_size",
        "Theirs counts the episodes in a rollout, and ours the transitions in a minibatch."),
    Row("buffer_size", REPLAY, "agent.buffer_size",
        "Theirs counts episodes, and ours steps: multiply it by the length of an episode."),
    Row("grad_norm_clip", ALL, "agent.max_grad_norm"),
    Row("epsilon_finish", EPSILON, "agent.epsilon_end"),
    Row("epsilon_anneal_time", EPSILON, "agent.epsilon_steps"),
    Row("target_update_interval_or_tau", Q, "agent.target_every",
        "Both count updates. Ours has no soft form, which their values up to 1 choose."),
    Row("target_update_interval_or_tau", POLICY_GRADIENT, None, "There is no target critic."),
    Row("double_q", Q, "agent.double"),
    Row("mixer", TEAM_Q, "agent.mixer", "Choose `agent=qmix`, `vdn` or `iql`, which sets it."),
    Row("mixing_embed_dim", TEAM_Q, "agent.mixer_size"),
    Row("hypernet_layers hypernet_embed", TEAM_Q, None,
        "For other hypernetworks, give `agent.mixer` a class of your own."),
    Row("eps_clip", PPO, "agent.clip"),
    Row("q_nstep", GAE, None, "Returns are estimated by GAE, with `agent.gae_lambda`."),
    Row("critic_type", POLICY_GRADIENT, "agent.critic",
        "`cv_critic` is `central`, and `ac_critic` is `separate`."),
    Row("standardise_rewards", PPO, "agent.normalise_rewards",
        "Theirs standardises the rewards. Ours divides them by the discounted return's deviation."),
    Row("standardise_returns", PPO, "agent.normalise_values"),
    Row("standardise_rewards standardise_returns", Q, None,
        "`agent.reward_scale` multiplies rewards by a constant."),
    Row("hidden_dim", ALL, "agent.network.hidden",
        "Ours is a list of widths. The width of the recurrent layer is `agent.network.core_size`."),
    Row("use_rnn", ALL, "agent.recurrent", "For their GRU, add `agent.network.core=gru`."),
    Row("mac", ALL, "agent.policies", "`basic_mac` is `shared`, and `non_shared_mac` `by_agent`."),
    Row("obs_agent_id", ALL, "env.agent_id"),
    Row("obs_last_action", ALL, None, "A wrapper in `env.wrappers` can add it to the observation."),
    Row("common_reward reward_scalarisation", ALL, None,
        "`vdn` and `qmix` learn from the team's summed reward, and other agents from their own."),
    Row("test_interval", ALL, "eval.every"),
    Row("test_nepisode", ALL, "eval.episodes"),
    Row("test_greedy", ALL, "eval.greedy"),
    Row("use_cuda", ALL, "hardware.device", _DEVICE),
    Row("buffer_cpu_only", REPLAY, "hardware.replay", "Write `host` for true, else `device`."),
    Row("save_model", ALL, None, _ALWAYS_SAVED),
    Row("save_model_interval", ALL, "checkpoint.every"),
    Row("checkpoint_path", ALL, "init_from",
        "That loads only weights and normalisers. To continue a run, use `rlplat resume`."),
    Row("use_tensorboard", ALL, None, _TENSORBOARD),
    Row("use_wandb", ALL, None, _WANDB),
)  # fmt: skip

PEER_NAMES = {"Stable-Baselines3": _SB3, "CleanRL": _CLEANRL, "EPyMARL": _EPYMARL}

_AGENT_GROUPS = ("agent.network.", "agent.")
_OTHER_GROUPS = ("env.", "eval.", "checkpoint.", "hardware.", "tracking.")


def _named(key: str) -> dict[str, list[Row]]:
    """By library, the rows of the name that a key ends in. Only agents' keys depend on agents."""
    group = next((x for x in (*_AGENT_GROUPS, *_OTHER_GROUPS) if key.startswith(x)), "")
    name = key.removeprefix(group).replace("-", "_")
    outer, _, inner = name.partition(".")
    for candidate in (name, inner if outer in ("policy_kwargs", "normalize") else "", outer):
        found = {
            library: [row for row in rows if candidate in row.names.split()]
            for library, rows in PEER_NAMES.items()
        }
        if group in _OTHER_GROUPS:
            found = {x: [row for row in rows if row.agents is ALL] for x, rows in found.items()}
        if any(found.values()):
            return {library: rows for library, rows in found.items() if rows}
    return {}


def rows_for(key: str, known: Collection[str]) -> dict[str, Row]:
    """By library, what `key` means to the agent of a config that has the `known` keys."""
    fitting = {
        library: [row for row in rows if row.agents.include(known)]
        for library, rows in _named(key).items()
    }
    return {library: rows[0] for library, rows in fitting.items() if rows}


def advice(key: str, known: Collection[str]) -> str | None:
    """What to write in place of `key`, or None if it is no other library's name."""
    rows = rows_for(key, known)
    if not rows:
        return _for_other_agents(key, known)
    ours = next((row.key for row in rows.values() if row.key), None)
    lines = [f"Did you mean {ours}?" if ours else "rlplat has no equivalent."]
    libraries: dict[str, list[str]] = {}
    for library, row in rows.items():
        libraries.setdefault(row.note.replace("`", ""), []).append(library)
    lines += [f"From {' or '.join(names)}: {note}" for note, names in libraries.items() if note]
    return "\n  ".join(lines)


def _for_other_agents(key: str, known: Collection[str]) -> str | None:
    if f"agent.{key}" in known:
        return None
    rows = [row for rows in _named(key).values() for row in rows if row.key]
    agents = {row.key: row.agents.shipped[0] for row in reversed(rows)}
    places = [f"{ours} with agent={agent}" for ours, agent in sorted(agents.items())]
    return f"That name belongs to other agents: it is {', or '.join(places)}." if places else None
