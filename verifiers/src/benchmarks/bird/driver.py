"""Runs one untrusted SQL query on one database, inside the native sandbox.

Standard input holds the request as JSON, and standard output gets the reply: `sql.rs` defines both.
A harness sees the error messages and may put them in a prompt, so stored runs depend on their wording.
"""

from __future__ import annotations

import json
import math
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from hashlib import sha256

Cell = object
Row = tuple[Cell, ...]
Reply = dict[str, object]

MAX_VALUE_BYTES = 1 << 20
MAX_QUERY_BYTES = 100_000
MAX_PATTERN_BYTES = 1_000
# What a cell counts for in a table's size, besides its text or bytes.
CELL_BYTES = 8
STEPS_BETWEEN_CLOCK_READS = 10_000

SQLITE_RECURSIVE = 33
READING_ACTIONS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, SQLITE_RECURSIVE}
SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "index_info"}
UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}

# White space, comments and empty statements.
NO_STATEMENT = re.compile(r"(?:[ \t\n\f\r;]|--[^\n]*|/\*.*?(?:\*/|\Z))*", re.DOTALL)

# SQLite's mathematical functions, which some builds of it lack.
SAME_IN_PYTHON = "acos acosh asin asinh atan atan2 atanh cos cosh degrees exp log10 log2 radians sin sinh sqrt tan tanh"
MATH_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in SAME_IN_PYTHON.split()},
    "ceil": lambda x: type(x)(math.ceil(x)),
    "ceiling": lambda x: type(x)(math.ceil(x)),
    "floor": lambda x: type(x)(math.floor(x)),
    "trunc": lambda x: type(x)(math.trunc(x)),
    "ln": math.log,
    "log": lambda first, x=None: math.log10(first) if x is None else math.log(x, first),
    "mod": math.fmod,
    "pi": lambda: math.pi,
    "pow": math.pow,
    "power": math.pow,
}


class QueryError(Exception):
    """The query is at fault."""


def authorize(action: int, first: str | None, second: str | None, *_: object) -> int:
    """Lets a statement read tables and the schema, and nothing else."""
    if action == sqlite3.SQLITE_FUNCTION:
        allowed = second not in UNSAFE_FUNCTIONS
    elif action == sqlite3.SQLITE_PRAGMA:
        allowed = str(first).lower() in SCHEMA_PRAGMAS
    elif action == sqlite3.SQLITE_UPDATE:
        # Older versions ask this as they set up a function such as `json_each`, and write nothing.
        allowed = first == "sqlite_master"
    else:
        allowed = action in READING_ACTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def as_number(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    return int(cell) if cell.strip().lstrip("+-").isdigit() else float(cell)


def add_math_functions(connection: sqlite3.Connection) -> None:
    """As in SQLite, a function gives NULL for an argument that is no number, or is outside its domain."""

    def as_sql(function: Callable[..., float]) -> Callable[..., float | None]:
        def call(*cells: Cell) -> float | None:
            try:
                return None if None in cells else function(*map(as_number, cells))
            except (ArithmeticError, TypeError, ValueError):
                return None

        return call

    for name, function in MATH_FUNCTIONS.items():
        connection.create_function(name, -1, as_sql(function))


def connect(uri: str, memory: int, deadline: float) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    # A database may hold text that is not UTF-8. This keeps such texts apart from each other.
    connection.text_factory = lambda text: text.decode(errors="surrogateescape")
    connection.execute("PRAGMA temp_store = memory")
    connection.execute(f"PRAGMA hard_heap_limit = {memory}")
    try:
        connection.execute("SELECT sqrt(1)")
    except sqlite3.OperationalError:
        add_math_functions(connection)
    if sys.version_info >= (3, 11):
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, MAX_PATTERN_BYTES)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, STEPS_BETWEEN_CLOCK_READS)
    connection.set_authorizer(authorize)
    return connection


def error_offset(uri: str, text: str) -> int | None:
    """The byte of `text` at which SQLite stops compiling it, where SQLite tells.

    The `sqlite3` module does not pass that on, so this compiles the text again through the C
    interface, and never runs it. SQLite tells from version 3.38.
    """
    try:
        import _sqlite3
        import ctypes
    except ImportError:
        return None
    # The module's own copy of SQLite comes first. Some builds of Python hide its symbols.
    for name in (getattr(_sqlite3, "__file__", None), "libsqlite3.so.0", "libsqlite3.dylib"):
        try:
            library = ctypes.CDLL(name)
            read_offset = library.sqlite3_error_offset
        except (OSError, AttributeError):
            continue
        read_only_uri = 0x01 | 0x40
        database = ctypes.c_void_p()
        statement = ctypes.c_void_p()
        library.sqlite3_open_v2(uri.encode(), ctypes.byref(database), read_only_uri, None)
        library.sqlite3_prepare_v2(database, text.encode(), -1, ctypes.byref(statement), None)
        offset = int(read_offset(database))
        return offset if offset >= 0 else None
    return None


def is_blank(text: str) -> bool:
    blank = NO_STATEMENT.match(text)
    return blank is not None and blank.end() == len(text)


def first_statement(text: str) -> str:
    for semicolon in re.finditer(";", text):
        start = text[: semicolon.end()]
        if sqlite3.complete_statement(start) and not is_blank(start):
            return start
    return text


def only_statement(connection: sqlite3.Connection, uri: str, text: str) -> str:
    """Compiles every statement of `text`, of which there must be exactly one, and returns it."""
    if len(text.encode()) > MAX_QUERY_BYTES:
        raise QueryError("statement too long")
    # SQLite reads no further than a NUL.
    rest = text.partition("\0")[0]
    statements = []
    while not is_blank(rest):
        statement = first_statement(rest)
        try:
            # Calling a connection compiles a statement without running it.
            connection(statement)
        except sqlite3.OperationalError as error:
            offset = error_offset(uri, rest)
            raise QueryError(error if offset is None else f"{error} in {rest} at offset {offset}") from None
        statements.append(statement)
        rest = rest[len(statement) :]
    if not statements:
        raise QueryError("SQL is empty or comment only")
    if len(statements) > 1:
        raise QueryError("Multiple statements provided")
    return statements[0]


def execute(connection: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    try:
        cursor = connection.execute(statement)
    except sqlite3.Error as error:
        if parameters := re.match(r"Incorrect number of bindings supplied.* uses (\d+)", str(error)):
            raise QueryError(f"Wrong number of parameters passed to query. Got 0, needed {parameters[1]}") from None
        # `VACUUM` is the one statement that is authorized only once it runs.
        if str(error) == "authorization denied":
            raise QueryError("it is not a query") from None
        raise
    if cursor.description is None:
        raise QueryError("it is not a query")
    return cursor


def stored_bytes(cell: Cell) -> bytes:
    if isinstance(cell, str):
        return cell.encode(errors="surrogateescape")
    return cell if isinstance(cell, bytes) else b""


def as_json(cell: Cell) -> object:
    if isinstance(cell, str):
        return stored_bytes(cell).decode(errors="replace")
    if isinstance(cell, bytes):
        return cell.hex()
    if isinstance(cell, float) and abs(cell) == float("inf"):
        return None
    return cell


def table(cursor: sqlite3.Cursor, max_rows: int, max_bytes: int) -> Reply:
    """The first rows that fit both limits."""
    rows: list[list[object]] = []
    size = 0
    truncated = False
    for row in cursor:
        size += sum(CELL_BYTES + len(stored_bytes(cell)) for cell in row)
        if len(rows) == max_rows or size > max_bytes:
            truncated = True
            break
        rows.append([as_json(cell) for cell in row])
    return {"columns": [column[0] for column in cursor.description], "rows": rows, "truncated": truncated}


def row_hash(row: Row) -> bytes:
    """The same for rows that Python holds equal: `1` equals `1.0`, and not `'1'`."""
    cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
    return sha256(ascii(cells).encode()).digest()


def row_set(rows: Iterator[Row], max_rows: int | None) -> Reply:
    """The count and the hash of the distinct rows. It stops at the first one beyond `max_rows`."""
    hashes = set()
    for row in rows:
        hashes.add(row_hash(row))
        if max_rows is not None and len(hashes) > max_rows:
            break
    return {"count": len(hashes), "sha256": sha256(b"".join(sorted(hashes))).hexdigest()}


def main() -> Reply:
    request = json.load(sys.stdin.buffer)
    deadline = time.monotonic() + request["seconds"]
    try:
        connection = connect(request["uri"], request["memory"], deadline)
    except sqlite3.Error as error:
        return {"unopened": str(error)}
    try:
        cursor = execute(connection, only_statement(connection, request["uri"], request["query"]))
        want = request["want"]
        if "table" in want:
            return {"done": table(cursor, **want["table"])}
        return {"done": row_set(cursor, **want["row_set"])}
    except MemoryError:
        return {"stopped": "out-of-memory"}
    except (QueryError, sqlite3.Error, sqlite3.Warning, UnicodeError) as error:
        if time.monotonic() > deadline:
            return {"stopped": "timeout"}
        return {"failed": str(error)}


if __name__ == "__main__":
    print(json.dumps(main()))
