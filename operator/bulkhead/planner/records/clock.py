"""The time of one reconcile, which remembers when the answer to any question about it would change."""

from datetime import datetime


class Clock:
    """The time of one plan. `wake_at` is the earliest future moment that the planner asked about."""

    def __init__(self, now: datetime) -> None:
        self.now = now.replace(microsecond=now.microsecond // 1000 * 1000)  # times are stored in milliseconds
        self.wake_at: datetime | None = None

    def reached(self, moment: datetime) -> bool:
        """Whether the moment has come. If not, the planner asks to run again then."""
        if moment <= self.now:
            return True
        if self.wake_at is None or moment < self.wake_at:
            self.wake_at = moment
        return False
