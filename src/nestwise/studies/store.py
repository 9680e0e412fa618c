"""A study's SQLite file. One process writes it; any number may read it meanwhile."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nestwise.errors import InputError, some
from nestwise.studies.conditions import identity
from nestwise.studies.design import Design
from nestwise.studies.records import Key, Outcome, Task

FILE = "study.sqlite"
VERSION = 1
APPLICATION = int.from_bytes(b"NWst")

_FIT = "condition INTEGER, replication INTEGER, method TEXT"
_SCHEMA = (
    "design (name TEXT PRIMARY KEY, value TEXT)",
    "software (versions TEXT PRIMARY KEY)",
    "conditions (id INTEGER PRIMARY KEY, levels TEXT)",
    'parameters (id INTEGER PRIMARY KEY, block TEXT, "group" TEXT, latent_class INTEGER,'
    " cluster_class INTEGER, term TEXT)",
    f"fits ({_FIT}, status TEXT, seconds REAL, message TEXT,"
    " PRIMARY KEY (condition, replication, method)) WITHOUT ROWID",
    f"estimates ({_FIT}, parameter INTEGER, truth REAL, estimate REAL, se REAL, lower REAL, upper REAL,"
    " p_value REAL, PRIMARY KEY (condition, replication, method, parameter)) WITHOUT ROWID",
    f'scores ({_FIT}, measure TEXT, "group" TEXT, value REAL,'
    ' PRIMARY KEY (condition, replication, method, measure, "group")) WITHOUT ROWID',
    f"criteria ({_FIT}, criterion TEXT, value REAL,"
    " PRIMARY KEY (condition, replication, method, criterion)) WITHOUT ROWID",
    "deaths (time TEXT DEFAULT CURRENT_TIMESTAMP, message TEXT)",
)


class Writer:
    """Adds whole replications, each batch in one transaction."""

    def __init__(self, connection: sqlite3.Connection, folder: Path, design: Design) -> None:
        """Records the design in a store without results, and otherwise insists that it is unchanged."""
        self._db = connection
        self.folder = folder
        self._cells = design.grid.cells
        self._parameters = {key: number for number, key in parameters(connection).items()}
        self._record = {name: json.dumps(value) for name, value in design.record().items()}
        self._code = {name: json.dumps(value) for name, value in design.fingerprints().items()}
        self._software = ", ".join(f"{name} {version(name)}" for name in ("nestwise", "numpy", "scipy"))
        self.has_results = bool(connection.execute("SELECT 1 FROM fits LIMIT 1").fetchall())
        if not self.has_results:
            self._begin()
        stored = dict(connection.execute("SELECT name, value FROM design").fetchall())
        self.fingerprinted = stored.get("fingerprint") == self._code["fingerprint"]
        self.same_software = (self._software,) in connection.execute("SELECT versions FROM software").fetchall()
        binding = self._record | self._code if self.fingerprinted else self._record
        if changed := [name for name in binding if stored.get(name) != binding[name]]:
            raise InputError(
                f"{folder} holds results of a different design. Changed: {some(changed)}. "
                "Run into another folder, or undo the change to continue this one."
            )

    def _begin(self) -> None:
        for table in ("design", "conditions", "software"):
            self._db.execute(f"DELETE FROM {table}")
        _insert(self._db, "design", list((self._record | self._code).items()))
        _insert(self._db, "conditions", list(enumerate(map(identity, self._cells))))
        _insert(self._db, "software", [(self._software,)])

    def adopt(self, repeated: int) -> None:
        """Record what continues the store, now that it has repeated so many of the stored replications."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO software VALUES (?)", (self._software,))
            if not self.fingerprinted:
                earlier = {name: value for name, value in stored_design(self._db).items() if name in self._code}
                adopted = {"repeated": repeated, "stored": sum(1 for _ in self.costs()), "fingerprints": earlier}
                rows = [*self._code.items(), ("adopted", json.dumps(adopted))]
                self._db.executemany("INSERT OR REPLACE INTO design VALUES (?, ?)", rows)

    def levels(self, task: Task) -> str:
        return identity(self._cells[task.condition])

    def costs(self) -> Iterator[tuple[Task, float]]:
        """Each stored replication, the first ones first, with the seconds of its condition's quickest.

        Its own seconds may include a worker's imports and compilation.
        """
        query = (
            "SELECT condition, replication, min(total(seconds)) OVER (PARTITION BY condition)"
            " FROM fits GROUP BY 1, 2 ORDER BY 2, 3"
        )
        return ((Task(condition, number), seconds) for condition, number, seconds in self._db.execute(query))

    def outcomes(self, task: Task) -> list[Outcome]:
        """A stored replication, as it was added."""

        def rows(table: str) -> list[Any]:
            found = self._db.execute(f"SELECT * FROM {table} WHERE condition = ? AND replication = ?", task)
            return [[math.nan if value is None else value for value in row[2:]] for row in found]

        keys = {number: key for key, number in self._parameters.items()}
        fits = {
            method: Outcome(task, method, status, seconds, message, {}, {}, {})
            for method, status, seconds, message in rows("fits")
        }
        for method, parameter, *numbers in rows("estimates"):
            fits[method].estimates[keys[parameter]] = tuple(numbers)
        for method, measure, group, value in rows("scores"):
            fits[method].scores[measure, group] = value
        for method, criterion, value in rows("criteria"):
            fits[method].criteria[criterion] = value
        return list(fits.values())

    def has(self, task: Task) -> bool:
        query = "SELECT 1 FROM fits WHERE condition = ? AND replication = ? LIMIT 1"
        return bool(self._db.execute(query, task).fetchall())

    def finished(self, conditions: list[int], replications: int) -> int:
        query = "SELECT count(DISTINCT replication) FROM fits WHERE condition = ? AND replication <= ?"
        return sum(self._db.execute(query, (c, replications)).fetchall()[0][0] for c in conditions)

    def add(self, outcomes: list[Outcome], deaths: list[str]) -> None:
        fits = []
        estimates = []
        scores = []
        criteria = []
        with self._db:
            for outcome in outcomes:
                fit = (*outcome.task, outcome.method)
                fits.append((*fit, outcome.status, outcome.seconds, outcome.message))
                estimates += [(*fit, self._parameter(key), *row) for key, row in outcome.estimates.items()]
                scores += [(*fit, *name, value) for name, value in outcome.scores.items()]
                criteria += [(*fit, name, value) for name, value in outcome.criteria.items()]
            _insert(self._db, "fits", fits)
            _insert(self._db, "estimates", estimates)
            _insert(self._db, "scores", scores)
            _insert(self._db, "criteria", criteria)
            _insert(self._db, "deaths (message)", [(death,) for death in deaths])

    def _parameter(self, key: Key) -> int:
        if key not in self._parameters:
            self._parameters[key] = len(self._parameters)
            _insert(self._db, "parameters", [(self._parameters[key], *key)])
        return self._parameters[key]


@contextmanager
def writing(folder: Path, design: Design) -> Iterator[Writer]:
    """Create the store, or open one of the same design, and keep other writers out."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    with _explained(folder), ExitStack() as stack:
        # The system drops this lock when its holder ends, so a killed run leaves nothing to clean up.
        lock = stack.enter_context(closing(sqlite3.connect(folder / "study.lock", timeout=0)))
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        db = stack.enter_context(closing(sqlite3.connect(folder / FILE, timeout=60)))
        with db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                _create(db)
            _check_format(db, folder)
            writer = Writer(db, folder, design)
        yield writer


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    if not (folder / FILE).is_file():
        raise InputError(f"There is no {FILE} in {folder}. Give the folder that a study was run into.")
    with _explained(folder), closing(sqlite3.connect(folder / FILE, timeout=60)) as db:
        _check_format(db, folder)
        yield db


def stored_design(db: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in db.execute("SELECT name, value FROM design")}


def parameters(db: sqlite3.Connection) -> dict[int, Key]:
    return {row[0]: row[1:] for row in db.execute("SELECT * FROM parameters")}


def _create(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {APPLICATION}")
    db.execute(f"PRAGMA user_version = {VERSION}")
    for table in _SCHEMA:
        db.execute(f"CREATE TABLE {table}")


def _check_format(db: sqlite3.Connection, folder: Path) -> None:
    if db.execute("PRAGMA application_id").fetchall() != [(APPLICATION,)]:
        raise InputError(f"{folder / FILE} is not a nestwise study. Choose another folder.")
    [(found,)] = db.execute("PRAGMA user_version")
    if found != VERSION:
        raise InputError(
            f"{folder / FILE} has format {found}, and this nestwise reads format {VERSION}. "
            "Use the version that wrote it, or another folder."
        )


def _insert(db: sqlite3.Connection, table: str, rows: list[Any]) -> None:
    if rows:
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """Turn SQLite's complaints about its surroundings into a cause and a remedy."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            message = f"Another process is using {folder}. Wait for it to end, or choose another folder."
        elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            message = (
                f"The disk that holds {folder} is full or failing ({error}). Results stored so far are "
                "whole. Free some space, then run the study again to continue."
            )
        elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            message = f"Cannot write to {folder} ({error}). Check its permissions and free space."
        elif code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            message = f"{folder / FILE} is damaged or not a nestwise study ({error}). Choose another folder."
        else:
            raise
        raise InputError(message) from None
