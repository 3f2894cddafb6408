"""The stages. `topology.py` lists them, with the topics that each reads."""
