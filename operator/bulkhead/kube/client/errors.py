"""A request that the API server refused or did not answer."""

from collections.abc import Mapping, Sequence
from typing import Self

import orjson

from bulkhead.errors import BulkheadError


class ApiError(BulkheadError):
    """The API server refused a request. `status` is 0 when no answer came, so a write may or may not have happened."""

    def __init__(self, status: int, message: str, warnings: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.status, self.warnings = status, warnings
        self.causes: Sequence[str] = ()
        """The reason of each cause in the server's Status, such as DisruptionBudget."""
        self.retry_after: int | None = None
        """The seconds that the server asked to be left alone for."""

    @classmethod
    def of_response(cls, status: int, headers: Mapping[str, str], body: bytes, warnings: Sequence[str] = ()) -> Self:
        try:
            answer = orjson.loads(body)
            error = cls(status, str(answer["message"]), warnings)
            error.causes = [cause.get("reason") for cause in (answer.get("details") or {}).get("causes", ())]
        except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            error = cls(status, body.decode(errors="replace").strip()[:500] or f"HTTP status {status}", warnings)
        if error.transient and not error.by_disruption_budget and headers.get("Retry-After", "").isdecimal():
            error.retry_after = int(headers["Retry-After"])
        return error

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500

    @property
    def by_disruption_budget(self) -> bool:
        """Whether a disruption budget refused an eviction: one does so with 429, and several with 500."""
        return "DisruptionBudget" in self.causes or "more than one PodDisruptionBudget" in str(self)

    @property
    def by_authorization(self) -> bool:
        """RBAC and admission both refuse with 403. Only RBAC speaks of the user."""
        return self.status == 403 and " forbidden: User " in str(self)

    @property
    def by_webhook(self) -> bool:
        """An admission webhook chooses its own status, 429 included."""
        return "admission webhook" in str(self) or "failed calling webhook" in str(self)
