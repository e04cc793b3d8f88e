"""Users' programs, as they were written against rlplat 0.1.0, with the import paths of docs/api.md.

When one stops working, it is rlplat that has to be mended.
"""
