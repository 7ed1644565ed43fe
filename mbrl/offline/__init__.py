"""The recipe of an offline run, and the training of its candidates."""
