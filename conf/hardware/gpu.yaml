defaults: [auto, _self_]

device: cuda # refused where there is none
