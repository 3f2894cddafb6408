from tests.support.sdk import monitor, monitors, receiver, sent

__all__ = ["monitor", "monitors", "receiver", "sent"]
