"""The table of a run's results, which is saved as it grows, so that the run can resume."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path

from monai_surfreg.cohorts.manifests import Case
from monai_surfreg.io.tables import spreadsheet_text, write_table
from monai_surfreg.runtime.ranks import gather_from_ranks, on_first_rank, own_rank


class ResultsTable:
    """A row for each case, in the order of the cases.

    Under ``torchrun`` each process keeps its rows in a hidden file of its own until :meth:`gather`.

    Args:
        path: the CSV file.
        ids: of all cases.
        resume: start from the rows without an error that are there.
    """

    def __init__(self, path: Path, ids: Sequence[str], resume: bool = False) -> None:
        self.path, self.keys = path, [spreadsheet_text(name) for name in ids]
        self.rows: dict[str, Case] = on_first_rank(self._read_good_rows) if resume else {}

    def missing(self) -> list[int]:
        """The indices of the cases that have no row."""
        return [index for index, key in enumerate(self.keys) if key not in self.rows]

    def put(self, index: int, row: Case) -> None:
        """Keep the row of the case with that index."""
        self.rows[self.keys[index]] = row

    def save(self) -> None:
        """Write this process's rows, if there are any."""
        self.rows = {key: self.rows[key] for key in (*self.keys, *self.rows) if key in self.rows}
        if self.rows:
            write_table(self._part(own_rank()) if own_rank() else self.path, list(self.rows.values()))

    def gather(self) -> list[Case]:
        """Join the rows of all processes into the one file, and give those of the cases."""
        self.rows = {key: row for rows in gather_from_ranks(self.rows) for key, row in rows.items()}
        on_first_rank(self._save_whole)
        return [self.rows[key] for key in self.keys]

    def _save_whole(self) -> None:
        self.save()
        for part in self._parts():
            part.unlink()

    def _part(self, rank: int | str) -> Path:
        return self.path.with_name(f".rank-{rank}-{self.path.name}")

    def _parts(self) -> list[Path]:
        return sorted(self.path.parent.glob(self._part("*").name))

    def _read_good_rows(self) -> dict[str, Case]:
        rows = []
        for path in filter(Path.exists, [self.path, *self._parts()]):
            with path.open(newline="", encoding="utf-8") as stream:
                rows += [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(stream)]
        return {row["id"]: row for row in rows if "error" not in row}
