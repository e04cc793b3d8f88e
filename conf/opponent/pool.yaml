kind: pool
