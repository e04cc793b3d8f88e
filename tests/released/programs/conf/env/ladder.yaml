name: ladder
schema: released.programs.ladder.LadderConfig
adapter: released.programs.ladder.Ladder
rungs: 5
prize: 1
