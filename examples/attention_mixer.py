"""A mixer that weighs members by attention, after Yang et al. (2020), "Qatten"."""

from torch import nn

from rlplat.networks.mixers import Mixer


class AttentionMixer(Mixer):
    """The state asks, and each member has a key. No weight is negative, so each member's best
    action is still the team's best.
    """

    def __init__(self, members, state_width, heads=4, size=16):
        super().__init__(members, state_width)
        self.shape = (heads, size)
        self.state = nn.Sequential(nn.Linear(state_width, 64), nn.ReLU())
        self.query, self.keys = nn.Linear(64, heads * size), nn.Embedding(members, size)
        self.gain, self.bias = nn.Linear(64, heads), nn.Linear(64, 1)

    def forward(self, values, present, state):
        state = self.state(state)
        logits = self.query(state).unflatten(-1, self.shape) @ self.keys.weight.T
        # Finite, so that a team with nobody left gives 0 and not NaN.
        attention = logits.masked_fill(~present.unsqueeze(-2), -1e9).softmax(-1)
        by_head = (attention * values.where(present, 0.0).unsqueeze(-2)).sum(-1)
        return (self.gain(state).abs() * by_head).sum(-1) + self.bias(state).squeeze(-1)
