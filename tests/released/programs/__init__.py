"""Users' programs, as they were written against rlplat 0.1.0 (commit e67c079).

They and their YAML are never updated: when one stops working, it is rlplat that has to be mended.
"""
