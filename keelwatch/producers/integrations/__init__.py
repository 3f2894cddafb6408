"""Reports the calls that providers' clients and agent frameworks make."""
