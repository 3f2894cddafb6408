"""Reads SQL, to tell whether it only reads and whether it wipes something. Only a call that holds SQL loads this."""
