"""OpenSpiel (Lanctot et al., 2019): board and card games."""
