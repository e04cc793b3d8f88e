"""Four of Gymnasium's classic control tasks, with its constants, as functions of tensors."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlplat.envs.tensor import Random, TensorTask, Transition


def _box(*high: float) -> spaces.Box:
    return spaces.Box(-np.float32(high), np.float32(high))  # type: ignore[arg-type]


def _wrapped(angle: Tensor) -> Tensor:
    return (angle + math.pi) % math.tau - math.pi


class _Classic(TensorTask):
    """Its state is Gymnasium's, so Gymnasium can draw it."""

    name: ClassVar[str]
    _artist: Any = None

    def render(self, state: Tensor) -> np.ndarray:
        if self._artist is None:
            self._artist = gymnasium.make(self.name, render_mode="rgb_array").unwrapped
            self._artist.reset(seed=0)
        self._artist.state = state[0].double().numpy(force=True)
        return np.asarray(self._artist.render())


class CartPole(_Classic):
    """Barto, Sutton and Anderson (1983), by Euler's method."""

    name, max_steps = "CartPole-v1", 500
    gravity, cart_mass, pole_mass, half_length, force, dt = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    track, most_tilt = 2.4, math.radians(12)
    observation_space = _box(2 * track, np.inf, 2 * most_tilt, np.inf)
    action_space = spaces.Discrete(2)

    def reset(self, random: Random) -> Tensor:
        return random.uniform(4, -0.05, 0.05)

    def step(self, state: Tensor, action: Tensor, random: Random) -> Transition:
        _, speed, tilt, spin = state.unbind(1)
        sin, cos, mass = tilt.sin(), tilt.cos(), self.cart_mass + self.pole_mass
        lever = self.pole_mass * self.half_length / mass
        push = (2 * action - 1) * (self.force / mass) + lever * spin.square() * sin
        inertia = 4 / 3 * self.half_length - lever * cos.square()
        spin_rate = (self.gravity * sin - cos * push) / inertia
        state = state + self.dt * torch.stack(
            [speed, push - lever * cos * spin_rate, spin, spin_rate], 1
        )
        fallen = (state[:, 0].abs() > self.track) | (state[:, 2].abs() > self.most_tilt)
        return Transition(state, torch.ones_like(speed), fallen)


class Pendulum(_Classic):
    """A rod of mass and length 1, to be swung upright. Its state is an angle and a spin."""

    name, max_steps = "Pendulum-v1", 200
    most_spin, dt = 8.0, 0.05
    observation_space, action_space = _box(1, 1, most_spin), _box(2)

    def __init__(self, g: float = 10.0) -> None:
        self.g = g

    def reset(self, random: Random) -> Tensor:
        return torch.cat([random.uniform(1, -math.pi, math.pi), random.uniform(1, -1, 1)], 1)

    def step(self, state: Tensor, action: Tensor, random: Random) -> Transition:
        (angle, spin), torque = state.unbind(1), action[:, 0]
        cost = _wrapped(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = spin + self.dt * (1.5 * self.g * angle.sin() + 3 * torque)
        spin = spin.clamp(-self.most_spin, self.most_spin)
        state = torch.stack([angle + self.dt * spin, spin], 1)
        return Transition(state, -cost, torch.zeros_like(cost, dtype=torch.bool))

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)


class Acrobot(_Classic):
    """Sutton (1996): two links of mass, length and inertia 1, by one Runge-Kutta step."""

    name, max_steps = "Acrobot-v1", 500
    gravity, dt, most_spins = 9.8, 0.2, (4 * math.pi, 9 * math.pi)
    observation_space, action_space = _box(1, 1, 1, 1, *most_spins), spaces.Discrete(3)

    def reset(self, random: Random) -> Tensor:
        return random.uniform(4, -0.1, 0.1)

    def _rates(self, state: Tensor, torque: Tensor) -> Tensor:
        upper, lower, upper_spin, lower_spin = state.unbind(1)
        sin, cos = lower.sin(), lower.cos()
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        on_lower = 0.5 * self.gravity * (upper + lower).sin()
        whirl = sin * lower_spin * (0.5 * lower_spin + upper_spin)
        on_upper = 1.5 * self.gravity * upper.sin() + on_lower - whirl
        drive = torque + coupling / inertia * on_upper - 0.5 * upper_spin.square() * sin - on_lower
        lower_rate = drive / (1.25 - coupling.square() / inertia)
        upper_rate = -(coupling * lower_rate + on_upper) / inertia
        return torch.stack([upper_spin, lower_spin, upper_rate, lower_rate], 1)

    def step(self, state: Tensor, action: Tensor, random: Random) -> Transition:
        slopes = [self._rates(state, action - 1)]
        for share in (0.5, 0.5, 1.0):
            slopes.append(self._rates(state + share * self.dt * slopes[-1], action - 1))
        state = state + self.dt / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        upper, lower = _wrapped(state[:, :2]).unbind(1)
        spins = [state[:, 2 + i].clamp(-most, most) for i, most in enumerate(self.most_spins)]
        is_up = -upper.cos() - (upper + lower).cos() > 1
        return Transition(torch.stack([upper, lower, *spins], 1), is_up.float() - 1, is_up)

    def observe(self, state: Tensor) -> Tensor:
        angles = state[:, :2]
        return torch.cat([torch.stack([angles.cos(), angles.sin()], 2).flatten(1), state[:, 2:]], 1)


class MountainCar(_Classic):
    """Moore (1990). Its state is a place and a speed."""

    name, max_steps = "MountainCar-v0", 200
    wall, end, goal, most_speed, force, gravity = -1.2, 0.6, 0.5, 0.07, 0.001, 0.0025
    observation_space = spaces.Box(np.float32([wall, -most_speed]), np.float32([end, most_speed]))  # type: ignore[arg-type]
    action_space = spaces.Discrete(3)

    def reset(self, random: Random) -> Tensor:
        place = random.uniform(1, -0.6, -0.4)
        return torch.cat([place, torch.zeros_like(place)], 1)

    def step(self, state: Tensor, action: Tensor, random: Random) -> Transition:
        place, speed = state.unbind(1)
        speed = speed + (action - 1) * self.force - self.gravity * (3 * place).cos()
        speed = speed.clamp(-self.most_speed, self.most_speed)
        place = (place + speed).clamp(self.wall, self.end)
        speed = speed.masked_fill((place <= self.wall) & (speed < 0), 0.0)
        arrived = (place >= self.goal) & (speed >= 0)
        return Transition(torch.stack([place, speed], 1), -torch.ones_like(place), arrived)


TASKS = {task.name: task for task in (CartPole, Pendulum, Acrobot, MountainCar)}
