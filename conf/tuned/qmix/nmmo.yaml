extends: vdn/nmmo
