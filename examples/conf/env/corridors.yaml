name: corridors
schema: corridors.CorridorsConfig
adapter: corridors.Corridors
length: 8
time_limit: 20
