"""StarCraft II's minigames. Only `session` and `mock` import pysc2, in a process of its own."""
