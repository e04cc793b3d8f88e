kind: frozen # with opponent.run
