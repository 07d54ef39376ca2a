"""What the manifests of both bundles have in common: ids, paths, and splits by person."""

from __future__ import annotations

import atexit
import hashlib
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unicodedata import normalize
from urllib.parse import quote

from tqdm import tqdm

from monai_surfreg.errors import InputError, blame_input, raise_problems
from monai_surfreg.io.tables import Table
from monai_surfreg.runtime.ranks import on_first_rank
from monai_surfreg.runtime.workers import worker_pool

logger = logging.getLogger(__name__)

Case = dict[str, Any]
Finding = TypeVar("Finding")

MANIFEST_NAME = "subjects.csv"
SPLITS = ("train", "validation", "test")
_SPLIT_SPELLINGS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_VALIDATION_SHARE = 0.15


def id_to_filename(case_id: str) -> str:
    """An id as one harmless path component. Distinct ids stay distinct."""
    return re.sub(
        r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$', lambda found: quote(found[0], safe="").replace(".", "%2E"), case_id
    )


def table_to_cases(table: Table, filled: Sequence[str], path_columns: Sequence[str], problems: list[str]) -> list[Case]:
    """A dictionary for each row, with absolute paths, a ``subject``, a ``split`` and ``where`` it came from.

    Empty ``filled`` cells, missing files, repeated ids and people in two splits are appended to ``problems``.
    """
    cases: list[Case] = []
    first_row: dict[str, int] = {}
    split_of: dict[str, str] = {}
    spellings: dict[str, str] = {}  # a person keeps the first one, whatever the case of the others
    for number, row in table.rows.items():
        where = table.where(number)
        case: Case = {"id": "", **row, "where": where}
        problems += [f"{where}: {column} is empty" for column in ("id", *filled) if column not in row]
        # Ids name folders, and on macOS and Windows those ignore case.
        if case["id"] and first_row.setdefault(case["id"].casefold(), number) != number:
            problems.append(f"{where}: the id {case['id']} repeats that of row {first_row[case['id'].casefold()]}")
        for column in path_columns:
            if column in row:
                path = table.path.absolute().parent / Path(row[column].replace("\\", "/")).expanduser()
                case[column] = str(path)
                if not path.exists():
                    problems.append(f"{where}: {column} {path} does not exist")
        split = row.get("split", "train").lower()
        case["split"] = split = _SPLIT_SPELLINGS.get(split, split)
        person = row.get("subject", row.get("id", ""))
        subject = case["subject"] = spellings.setdefault(normalize("NFC", person).casefold(), person)
        if split not in SPLITS:
            problems.append(f"{where}: split is {row['split']!r}, but must be one of {', '.join(SPLITS)}")
        elif subject and split_of.setdefault(subject, split) != split:
            problems.append(
                f"{where}: {subject} is in both {split_of[subject]} and {split}; keep a person in one split"
            )
        cases.append(case)
    return cases


def write_demo(write: Callable[[Path], Path], folder: str | Path | None) -> str:
    """Write a demo cohort into ``folder/demo_data``, or a temporary folder, and return its manifest."""
    if folder is None:
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="monai_surfreg-"))
    manifest = on_first_rank(lambda: write(Path(folder, "demo_data")))
    logger.info("No data was given, so this run uses a generated demo cohort: %s", manifest)
    return str(manifest)


def find_manifest(dataset_dir: str | Path | None, manifest: str | Path | None) -> Path | None:
    """The manifest that the options name, if there is one."""
    if manifest is not None:
        return Path(manifest)
    if dataset_dir is None:
        return None
    if not Path(dataset_dir).is_dir():
        raise InputError(
            f"--dataset_dir {dataset_dir} is not a folder; check the path, or give a CSV file as --manifest"
        )
    return Path(dataset_dir, MANIFEST_NAME) if Path(dataset_dir, MANIFEST_NAME).exists() else None


def select_split(cases: Sequence[Case], split: str | None) -> list[Case]:
    """The cases of a split, or ``"all"``. None means ``test`` where there is one, else ``validation``.

    Without validation rows, some training people are set aside. The choice depends on their names alone, so
    evaluation finds the same people as training did, whatever the seed or the order of the rows.
    """
    if split == "all":
        return list(cases)
    present = {case["split"] for case in cases}
    aside: set[str] = set()
    if "validation" not in present:
        people = {case["subject"] for case in cases if case["split"] == "train"}
        count = min(max(round(_VALIDATION_SHARE * len(people)), 2), len(people) // 2)
        aside = set(sorted(people, key=lambda name: hashlib.sha256(name.encode()).digest())[:count])
    split = split or ("test" if "test" in present else "validation")
    chosen = [case for case in cases if ("validation" if case["subject"] in aside else case["split"]) == split]
    if not chosen:
        raise InputError(f"none of the {len(cases)} cases is in the {split} split; add cases, or mend the split column")
    return chosen


def inspect_cases(
    cases: Sequence[Case], inspect: Callable[[Case], Finding], title: str = "Checking files"
) -> list[Finding]:
    """Run ``inspect`` on every case, and raise all the input errors together, each with its row."""

    def attempt(case: Case) -> Finding | InputError:
        try:
            return inspect(case)
        except Exception as error:
            cause = blame_input(error)
            return InputError(f"{case['where']}: {cause}" if "where" in case else str(cause))

    with worker_pool(min(len(cases), 8)) as pool:
        results = list(tqdm(pool.map(attempt, cases), title, len(cases), leave=False, disable=None))
    raise_problems([str(result) for result in results if isinstance(result, InputError)])
    return [result for result in results if not isinstance(result, InputError)]
