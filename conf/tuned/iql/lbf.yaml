extends: vdn/lbf
