"""The gate: whether a candidate answers the same requests as the approved release does."""
