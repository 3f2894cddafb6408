"""Work on a whole deployment: audits, erasure, backups, the watchdog and notifications."""
