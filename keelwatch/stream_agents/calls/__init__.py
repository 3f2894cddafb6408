"""What intake makes of a call from the reports of other calls: that it is a copy, or goes on from one."""
