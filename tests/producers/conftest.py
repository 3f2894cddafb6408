from tests.support.sdk import app, monitor, monitors, provider, receiver, sent

__all__ = ["app", "monitor", "monitors", "provider", "receiver", "sent"]
