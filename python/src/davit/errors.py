from collections.abc import Sequence

from .models import FieldError, Job, Problem

PASSING_STATUSES = {429, 502, 503, 504}


class DavitError(Exception):
    """The API refused a request, or lost a call. Branch on `code`. For bad input, `errors` has each field at fault."""

    def __init__(self, status: int, code: str, detail: str, errors: Sequence[FieldError] = ()) -> None:
        super().__init__(status, code, detail, errors)
        self.status, self.code, self.detail, self.errors = status, code, detail, list(errors)

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"

    @classmethod
    def of(cls, problem: Problem) -> "DavitError":
        return cls(problem["status"], problem["code"], problem["detail"], problem.get("errors", ()))


class JobFailed(Exception):
    """A job ended as `failed`, `cancelled` or `superseded`. `code` is that of its error, or else its state."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        error = job.get("error")
        self.job, self.code = job, error["code"] if error else job["state"]

    def __str__(self) -> str:
        job, error = self.job, self.job.get("error")
        why = f": {error['message']} ({error['code']})" if error else ""
        return f"{job['action']} of {job['resource']['kind']} {job['resource']['name']} ended as {job['state']}{why}"


def stream_cut(why: object) -> DavitError:
    return DavitError(502, "stream_cut", f"the answer was cut short: {why}")


def may_pass(error: Exception) -> bool:
    """Whether an error may pass if its request is sent again. An error that is not Davit's is the network's."""
    return not isinstance(error, DavitError) or error.status in PASSING_STATUSES
