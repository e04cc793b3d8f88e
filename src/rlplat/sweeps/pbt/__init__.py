"""Jaderberg et al. (2017), "Population Based Training of Neural Networks"."""
