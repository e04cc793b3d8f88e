"""The classes that the stored runs under `tests/storage` name."""
