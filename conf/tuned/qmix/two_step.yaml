extends: vdn/two_step
