from tests.support.sdk import app, monitor, monitors, receiver, sent

__all__ = ["app", "monitor", "monitors", "receiver", "sent"]
