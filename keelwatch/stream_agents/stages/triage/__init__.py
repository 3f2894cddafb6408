"""The triage stage, which keeps the incidents."""
