"""Cached read access to the stored runs that precede the run under check."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.run_info import RunInfo
from spark_eval.core.periods import Period
from spark_eval.core.settings import Settings
from spark_eval.gates.rules import Gate


class StoredRun(Protocol):
    """The record of one stored run. `row` is its row in the `runs` table."""

    @property
    def period(self) -> Period: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def details(self) -> RunInfo: ...

    @property
    def row(self) -> dict[str, Any]: ...


class RunRepository(Protocol):
    """The stored runs of one name, as `store.repository` provides them. Gates may not import the store."""

    def list_runs_before(self, period: Period, max_runs: int) -> Sequence[Any]:
        """Return the last `max_runs` runs that end by the start of `period`, oldest first."""

    def find_run(self, period: Period) -> Any | None: ...

    def load_run(self, run: Any) -> ResultState: ...

    def pool_runs(self, runs: Sequence[Any]) -> ResultState: ...

    def read_history(self, runs: Sequence[Any], *, totals_only: bool) -> pd.DataFrame: ...

    def read_verdicts(self, runs: Sequence[Any]) -> pd.DataFrame: ...


@dataclass
class RunHistory:
    """The runs before `period`. The gates of one `check` call share an instance, which caches each read."""

    repository: RunRepository
    period: Period
    _runs: Sequence[StoredRun] = ()
    _requested_count: int = 0
    _tables: dict[tuple[Any, ...], pd.DataFrame] = field(default_factory=dict)

    def list_runs(self, max_runs: int) -> Sequence[StoredRun]:
        """Return the last `max_runs` runs, oldest first."""
        if max_runs > self._requested_count:
            self._runs, self._requested_count = self.repository.list_runs_before(self.period, max_runs), max_runs
        return self._runs[-max_runs:]

    def read_verdicts(self, runs: Sequence[StoredRun], gate: Gate) -> pd.DataFrame:
        """Return the verdicts of `gate`. In a run that has none, those from before an edit of its limits count."""
        cache_key = ("verdicts", *(run.period for run in runs))
        if cache_key not in self._tables:
            self._tables[cache_key] = self.repository.read_verdicts(runs)
        stored_verdicts = self._tables[cache_key]
        stored_verdicts = stored_verdicts[stored_verdicts["metric"] == gate.metric_name]
        is_exact = stored_verdicts["gate"] == str(gate)
        is_edited = stored_verdicts["gate"].isin(list(filter(gate.is_edited_from, stored_verdicts["gate"].unique())))
        has_exact_verdict = stored_verdicts["period"].isin(stored_verdicts["period"][is_exact])
        return stored_verdicts[is_exact | (is_edited & ~has_exact_verdict)]

    def read_accepted_period(self, run: StoredRun, gate: Gate) -> str | None:
        """Return the `baseline_since` that `run` has recorded for `gate`."""
        accepted_periods = run.details.get("baseline_since", {})
        if not accepted_periods or str(gate) in accepted_periods:
            return accepted_periods.get(str(gate))
        gate_texts = self.read_verdicts([run], gate)["gate"]
        return next((accepted_periods[text] for text in gate_texts if text in accepted_periods), None)

    def read_metrics(self, runs: Sequence[StoredRun], *, totals_only: bool) -> pd.DataFrame:
        cache_key = ("metrics", totals_only, *(run.period for run in runs))
        if cache_key not in self._tables:
            self._tables[cache_key] = self.repository.read_history(runs, totals_only=totals_only)
        return self._tables[cache_key]

    def load_pooled(self, runs: Sequence[StoredRun]) -> ResultState:
        return self.repository.load_run(runs[0]) if len(runs) == 1 else self.repository.pool_runs(runs)
