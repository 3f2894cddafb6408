"""What an agent is approved to be: kernels, templates and endorsement."""
