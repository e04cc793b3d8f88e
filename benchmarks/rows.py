"""The rows of the scores page: what each one trains, and what its score is set against."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import recipes
from board_games import losing_lines
from matches import progress_of_each_side, return_on_shared_episodes, win_rates

FIRST_SEED = 701
"""No setting is tuned on this seed or on the four after it."""


class Row(NamedTuple):
    overrides: str
    environment: str
    reference: str = ""
    """In words, with its source."""
    published: float | None = None
    """The reference's figure, if someone else has published it for the same task."""
    metric: str = "return"
    """The score, as `eval.metric` would name it, or one of those that `measure` gives."""
    shown: str = "{return}"
    """The page's cell. A name in braces is the median of that metric."""
    seeds: int = 3
    """One is enough where a run takes over 15 minutes, or over 3 and nothing is `published`."""
    alone: bool = False
    """Its runs get the whole machine, and are timed. Others get one core each."""
    measure: Callable[[Path], dict[str, float]] | None = None
    """From a run's folder to the metrics that its summary does not hold."""
    data: recipes.Recipe | None = None
    """Makes its `dataset`."""


def cites(source: str, score: float, detail: str = "") -> dict[str, Any]:
    figure = f"{score:,g}".replace("-", "\N{MINUS SIGN}")
    return {"reference": f"{source}: {figure}{detail and ', '}{detail}", "published": score}


def zoo(score: float, detail: str = "") -> dict[str, Any]:
    return cites("RL Zoo", score, detail)


def gym(agent: str, task: str, **options: Any) -> Row:
    options.setdefault("environment", task.rpartition(":")[2])
    return Row(f"agent={agent} env=gym env.id={task}", **options)


def cartpole(agent: str, **options: Any) -> Row:
    return Row(f"agent={agent} env=cartpole", "CartPole-v1", **options)


def minigrid(task: str, score: float) -> Row:
    wrapper = "env.wrappers=[{_target_:minigrid.wrappers.ImgObsWrapper}]"
    return gym(f"ppo {wrapper}", f"minigrid:MiniGrid-{task}-v0", **zoo(score))


def minatar(agent: str, **options: Any) -> Row:
    return Row(f"agent={agent} env=minatar env.game=breakout", "MinAtar Breakout", **options)


def smax(agent: str, name: str, source: str = "", published: float = 0, **options: Any) -> Row:
    if source:
        options |= {"reference": source.format(f"{published:.0%}"), "published": published}
    return Row(f"agent={agent} env=smax env.map={name}", f"SMAX's `{name}`", **WINS, **options)


def foraging(agent: str, **options: Any) -> Row:
    options |= {"metric": "team_return", "shown": "{team_return} team return"}
    return Row(f"agent={agent} env=lbf", "Level-based foraging", **options)


def nmmo(agent: str, game: str, **options: Any) -> Row:
    return Row(f"agent={agent} env=nmmo env.game={game}", f"Neural MMO's `{game}`", **options)


SUCCESS: dict[str, Any] = {"metric": "success_rate", "shown": "{success_rate:%} success"}
WINS: dict[str, Any] = {"metric": "win_rate", "shown": "{win_rate:%} wins"}
LIFESPAN: dict[str, Any] = {"metric": "length", "shown": "{length} ticks"}
AGAINST_BOTS: dict[str, Any] = {
    "metric": "worst_win_rate",
    "shown": "{Melee:%} wins against `Melee`, {Range:%} against `Range`, {Mage:%} against `Mage`",
    "measure": win_rates("Melee", "Range", "Mage", episodes=100),
}
EXAMPLE = "--config-dir=examples/conf +experiment="
NO_VELOCITY = f"{EXAMPLE}no_velocity env.wrappers=[{{_target_:examples.no_velocity.NoVelocity}}]"
BLIND_PENDULUM = (
    f"{EXAMPLE}blind_pendulum "
    "env.wrappers=[{_target_:examples.no_velocity.NoVelocity,keep:[0,1]}]"
)
SPEAKER = "env=mpe env.id=mpe2.simple_speaker_listener_v4 +env.kwargs.continuous_actions=true"
FIGHTERS = "ppo opponent=bot opponent.name=Fighters"
HINDSIGHT = "sac agent.hindsight=future"
FROM_SAC = "HalfCheetah-v5, from all that a 100k-step `sac` run saw"

SECTIONS: dict[str, dict[str, Row]] = {
    "nmmo": {
        "vdn-nmmo": Row(
            "agent=vdn env=nmmo", "Neural MMO's `survival`", seeds=5, alone=True, **LIFESPAN
        ),
        "vdn-nmmo-teams": Row(
            "+experiment=nmmo_teams",
            "Neural MMO's `survival`, with memory and teams of eight",
            seeds=1,
            alone=True,
            **LIFESPAN,
        ),
        "impala-nmmo": nmmo("impala", "survival", seeds=1, alone=True, **LIFESPAN),
        "ppo-team-battle": nmmo(FIGHTERS, "team_battle", seeds=1, alone=True, **AGAINST_BOTS),
        "ppo-hill": nmmo(
            FIGHTERS,
            "king_of_the_hill",
            reference="One of four equal teams: 25%",
            metric="Fighters",
            shown="{Fighters:%} wins against three teams of `Fighters`",
            seeds=1,
            measure=win_rates("Fighters", episodes=100),
        ),
        "ppo-king": nmmo(FIGHTERS, "protect_the_king", seeds=1, **AGAINST_BOTS),
        "ppo-sandwich": nmmo("ppo", "sandwich", seeds=1, **LIFESPAN),
        "ppo-race": nmmo(
            "ppo",
            "race_to_center",
            metric="info/winner",
            shown="Someone reaches the centre in {info/winner:%} of episodes",
        ),
    },
    "classic": {
        "ppo-cartpole": cartpole("ppo", **zoo(500)),
        "dqn-cartpole": cartpole("dqn", **zoo(500, "at 50k steps")),
        "qrdqn-cartpole": cartpole("qrdqn", **zoo(500)),
        "pqn-cartpole": cartpole("pqn", **cites("CleanRL", 495)),
        "impala-cartpole": cartpole("impala", alone=True),
        "a3c-cartpole": cartpole("a3c", alone=True),
        "async_q-cartpole": cartpole("async_q", alone=True),
        "ppo-acrobot": gym("ppo", "Acrobot-v1", **cites("CleanRL", -86.4, "at 500k steps")),
        "dqn-acrobot": gym("dqn", "Acrobot-v1", **zoo(-76.6)),
        "qrdqn-acrobot": gym("qrdqn", "Acrobot-v1", **zoo(-69.1)),
        "pqn-acrobot": gym("pqn", "Acrobot-v1", **cites("CleanRL", -95.6)),
        "ppo-pendulum": gym("ppo", "Pendulum-v1", **zoo(-172, "at 100k steps")),
        "sac-pendulum": gym("sac", "Pendulum-v1", **zoo(-157)),
        "td3-pendulum": gym("td3", "Pendulum-v1", **zoo(-152)),
    },
    "exploration": {
        "dqn-mountain-car": gym("dqn", "MountainCar-v0", **zoo(-100.8)),
        "qrdqn-mountain-car": gym("qrdqn", "MountainCar-v0", **zoo(-106)),
        "ppo-mountain-car": gym("ppo", "MountainCar-v0", **zoo(-110.4)),
        "ppo-door-key": minigrid("DoorKey-5x5", 0.964),
        "ppo-unlock": minigrid("Unlock", 0.963),
    },
    "mujoco": {
        "crossq-halfcheetah": gym(
            "crossq", "HalfCheetah-v5", **cites("SimbaV2", 8112, "on `-v4`, with wide critics")
        ),
        "sac-halfcheetah": gym("sac", "HalfCheetah-v5", **cites("SimbaV2", 6156, "on `-v4`")),
        "td3-halfcheetah": gym("td3", "HalfCheetah-v5", **cites("TD3's authors", 5514, "on `-v1`")),
        "sac-hopper": gym("sac", "Hopper-v5", **cites("SimbaV2", 1103, "on `-v4`")),
        "ppo-halfcheetah": gym("ppo", "HalfCheetah-v5", **zoo(5819, "on `-v3`")),
        "ppo-hopper": gym("ppo", "Hopper-v5", **zoo(2410, "on `-v3`")),
        "ppo-walker": gym("ppo", "Walker2d-v5", **zoo(3479, "on `-v3`")),
        "ppo-swimmer": gym("ppo", "Swimmer-v5", **zoo(282, "on `-v3`")),
        "ppo-inverted-pendulum": gym(
            "ppo",
            "InvertedPendulum-v5",
            environment="InvertedPendulum-v5, with the defaults for continuous actions",
            reference="The maximum is 1,000",
        ),
    },
    "atari": {
        "pqn-minatar": minatar("pqn", **cites("gymnax's PPO", 28, "at 10M steps")),
        "dqn-minatar": minatar("dqn", **cites("MinAtar's authors", 8.3, "while exploring")),
        "qrdqn-minatar": minatar("qrdqn"),
        "ppo-pong": Row("agent=ppo env=atari env.game=pong", "Atari Pong", seeds=1),
        "dqn-breakout": Row("agent=dqn env=atari env.game=breakout", "Atari Breakout", seeds=1),
    },
    "memory": {
        "ppo-no-velocity": Row(
            NO_VELOCITY, "CartPole without velocities, with an LSTM", **zoo(500, "at 100k steps")
        ),
        "ppo-no-memory": Row(
            f"{NO_VELOCITY} agent.recurrent=false", "CartPole without velocities, with no memory"
        ),
        "sac-no-velocity": Row(
            BLIND_PENDULUM,
            "Pendulum without its velocity, with a GRU",
            **cites("RL Zoo's recurrent PPO", -218, "at 100k steps"),
        ),
        "ppo-repeat": gym(
            "ppo",
            "popgym:popgym-RepeatPreviousEasy-v0",
            environment="POPGym's RepeatPreviousEasy, with a transformer",
            reference="The maximum is 1",
        ),
    },
    "teams": {
        "qmix-two-step": Row(
            "agent=qmix env=two_step", "The two-step game", **cites("The QMIX paper", 8)
        ),
        "vdn-two-step": Row(
            "agent=vdn env=two_step", "The two-step game", **cites("The QMIX paper", 7)
        ),
        "iql-two-step": Row("agent=iql env=two_step", "The two-step game"),
        "qmix-lbf": foraging("qmix", **cites("Papoudakis et al.", 1, "at 2M steps")),
        "vdn-lbf": foraging("vdn", **cites("Papoudakis et al.'s QMIX", 1, "at 2M steps")),
        "iql-lbf": foraging("iql"),
        "qmix-smax": smax("qmix", "3m"),
        "qmix-2s3z": smax("qmix", "2s3z", "Mava's MAPPO: {}, at 10M steps", 0.94),
        "mappo-2s3z": smax("mappo", "2s3z", "Mava: {}, at 10M steps", 0.94),
        "qmix-3s5z": smax("qmix", "3s5z", "Mava's MAPPO: {}, at 10M steps", 0.97),
        "mappo-3s5z": smax("mappo", "3s5z", "Mava: {}, at 10M steps", 0.97),
        "maddpg-speaker": Row(
            f"agent=maddpg {SPEAKER}",
            "MPE's speaker and listener, with continuous actions",
            **cites("HARL", -5.5, "on `-v3`"),
        ),
        "td3-speaker": Row(
            f"agent=td3 {SPEAKER}", "MPE's speaker and listener, with continuous actions"
        ),
        "mappo-balance": Row("agent=mappo env=vmas env.scenario=balance", "VMAS's `balance`"),
        "ppo-balance": Row("agent=ppo env=vmas env.scenario=balance", "VMAS's `balance`"),
    },
    "games": {
        "dqn-tic-tac-toe": Row(
            "agent=dqn env=openspiel env.game=tic_tac_toe",
            "Tic-tac-toe",
            metric="losing_lines",
            shown="{losing_lines} lines of play beat it, from either seat",
            measure=lambda run: {"losing_lines": losing_lines(run)},
        ),
        "ppo-kuhn": Row(
            "agent=ppo env=openspiel env.game=kuhn_poker",
            "Kuhn poker",
            "Uniform play: 0.458",
            metric="exploitability",
            shown="Exploitability {exploitability}",
        ),
        "ppo-connect-four": Row(
            "agent=ppo env=openspiel env.game=connect_four",
            "Connect Four",
            metric="mcts",
            shown="{random:%} wins against random play, and {mcts:%} against `mcts`",
            measure=win_rates("random", "mcts", episodes=400),
        ),
        "ppo-tag": Row(
            "agent=ppo env=mpe env.id=mpe2.simple_tag_v4 agent.policies=by_team checkpoint.keep=99",
            "MPE's `simple_tag`",
            metric="adversary_gain",
            shown="The predators' return rises by {adversary_gain}, and the prey's by {agent_gain}",
            measure=progress_of_each_side,
        ),
    },
    "goals": {
        "dqn-bit-flip": Row(
            "agent=dqn env=bit_flip agent.hindsight=future", "Flipping 15 bits", **SUCCESS
        ),
        "dqn-no-hindsight": Row(
            "agent=dqn env=bit_flip", "Flipping 15 bits, without hindsight", **SUCCESS
        ),
        "sac-panda-reach": gym(
            HINDSIGHT,
            "panda_gym:PandaReach-v3",
            shown="{return}, with {success_rate:%} success",
            **cites("RL Zoo's TQC", -1.77, "on `-v1`"),
        ),
        "sac-point-maze": gym(HINDSIGHT, "gymnasium_robotics:PointMaze_UMaze-v3", **SUCCESS),
    },
    "datasets": {
        "bc-cartpole": Row(
            "agent=bc env=cartpole",
            "CartPole, from 20 greedy episodes of `ppo`",
            data=recipes.cartpole_expert,
        ),
        "bc-pendulum": gym(
            "bc",
            "Pendulum-v1",
            environment="Pendulum, from 20 greedy episodes of `sac`",
            metric="shared_return",
            shown="{shared_return}",
            measure=return_on_shared_episodes,
            data=recipes.pendulum_expert,
        ),
        "cql-cartpole": Row(
            "agent=cql env=cartpole",
            "CartPole, from all that a 100k-step `dqn` run saw",
            data=recipes.cartpole_replay,
        ),
        **{
            f"{agent}-halfcheetah": gym(
                agent, "HalfCheetah-v5", environment=FROM_SAC, data=recipes.cheetah_replay
            )
            for agent in ("bc", "td3_bc", "implicit_q")
        },
        "sac-demonstrations": gym(
            "sac",
            "MountainCarContinuous-v0",
            environment="MountainCarContinuous, with 10 scripted episodes mixed into replay",
            data=recipes.mountain_car,
            reference="Solved at 90",
        ),
        "sac-no-demonstrations": gym(
            "sac", "MountainCarContinuous-v0", environment="MountainCarContinuous, without them"
        ),
    },
    "others": {
        **{
            f"ppo-{env}": Row(
                f"agent=ppo env={env} env.id=CartPole-v1", f"CartPole-v1, with `env={env}`"
            )
            for env in ("vector", "envpool", "tensor")
        },
        **{
            f"ppo-tensor-{task.lower()}": Row(
                f"agent=ppo env=tensor env.id={task}-v1", f"{task}-v1, with `env=tensor`"
            )
            for task in ("Acrobot", "Pendulum")
        },
        "a3c-beacon": Row("agent=a3c env=beacon", "Beacon", alone=True, **SUCCESS),
        "async_q-routing": Row(
            "agent=async_q env=routing",
            "Routing",
            metric="success_rate",
            shown="{success_rate:%} shortest paths",
            alone=True,
        ),
        "ppo_lagrangian-fuel": Row(
            "agent=ppo_lagrangian env=fuel agent.cost_limit=5",
            "`fuel`, with a cost limit of 5",
            "The optimum: 7.91",
            shown="{return}, at a cost of {info/cost}",
        ),
    },
}
ROWS = {name: row for rows in SECTIONS.values() for name, row in rows.items()}
