kind: bot # with opponent.name, or with a _target_ and its arguments
_target_: null
