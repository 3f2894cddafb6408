"""The seal stage, which writes the ledger."""
