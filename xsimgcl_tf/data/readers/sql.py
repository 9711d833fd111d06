"""The DuckDB connection, and the quoting and parsing that keep a user's text from being run as SQL."""

import contextlib
import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import numpy as np

from xsimgcl_tf.errors import InputError
from xsimgcl_tf.threads import get_thread_count

Connection = duckdb.DuckDBPyConnection


@contextlib.contextmanager
def connect() -> Iterator[Connection]:
    """Yields a private in-memory database that loads no extension and writes no temporary file."""
    config = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        # The cache is keyed by path, and /dev/fd/N is a different file each time.
        "enable_external_file_cache": False,
        "temp_directory": "",
        "threads": get_thread_count(),
    }
    with duckdb.connect(config=config) as connection:  # type: ignore[arg-type]
        # DuckDB draws its progress bar on standard output, which is reserved for results.
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        try:
            yield connection
        except RuntimeError as error:
            # DuckDB reports a signal this way. Its workers may still be running, and closing would wait for them.
            if str(error) == "Query interrupted":
                connection.interrupt()
                raise KeyboardInterrupt from None
            raise


def disable_file_access(connection: Connection) -> None:
    """Irreversibly blocks `connection` from opening files and URLs. Call it before running a user's SQL."""
    connection.execute("SET enable_external_access = false")


def quote_literal(text: str) -> str:
    """Returns `text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    """Returns `name` as a SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_path(path: Path) -> str:
    """Returns a SQL literal for exactly this local file, which DuckDB could otherwise take for a glob or a URL."""
    return quote_literal(glob.escape(str(path.absolute())))


def get_column_type(connection: Connection, column: str) -> str:
    """Returns the type id, such as `varchar`, of a column of the table `source_rows`."""
    return connection.sql(f"SELECT {column} FROM source_rows").types[0].id


def build_text_expression(connection: Connection, column: str) -> str:
    """Returns the SQL for a column of `source_rows` as VARCHAR. Bytes are decoded, since TensorFlow has only those."""
    return f"try(decode({column}))" if get_column_type(connection, column) == "blob" else f"{column}::VARCHAR"


def fetch_floats(connection: Connection, expression: str) -> np.ndarray:
    """Evaluates `expression` on each row of `source_rows`. Returns float64 `[row_count]`, with NaN for NULL."""
    query = f"SELECT coalesce(({expression})::DOUBLE, 'NaN'::DOUBLE) AS value FROM source_rows"
    return np.asarray(connection.execute(query).fetchnumpy()["value"])


def find_first_row(connection: Connection, condition: str, expression: str) -> tuple[int, str] | None:
    """Returns the index of the first row of `source_rows` that satisfies `condition`, and its `expression` as text."""
    query = f"SELECT rowid, ({expression})::VARCHAR FROM source_rows WHERE {condition} LIMIT 1"
    return next(iter(connection.execute(query).fetchall()), None)


def find_referenced_columns(condition: str, names: Sequence[str]) -> list[int]:
    """Returns the indices of the `names` that occur in `condition`, a superset of the columns that it refers to."""
    patterns = [rf"(?<!\w){re.escape(quote_identifier(name)[1:-1])}(?!\w)" for name in names]
    return [index for index, name in enumerate(names) if name and re.search(patterns[index], condition, re.IGNORECASE)]


def evaluate_condition(
    connection: Connection, query: str, condition: str, flag: str, column_names: Sequence[str]
) -> np.ndarray:
    """Evaluates a user's SQL condition, which must be one boolean expression and cannot read any file.

    Args:
        connection: The database, which loses its access to files.
        query: Selects the columns that `condition` may refer to.
        condition: The user's text.
        flag: The name of the flag that gave `condition`, for the error message.
        column_names: All available columns, for the error message.

    Returns:
        bool `[row_count]`. NULL counts as false.

    Raises:
        InputError: `condition` cannot be evaluated.
    """
    disable_file_access(connection)
    relation = connection.sql(query)
    try:
        result = relation.select(duckdb.SQLExpression(condition))
        if [column_type.id for column_type in result.types] != ["boolean"]:
            raise duckdb.Error(f"Its value has the type {result.types[0]}")
        [values] = result.fetchnumpy().values()
        if len(values) != len(relation):
            raise duckdb.Error("It does not give one value per row")
    except duckdb.Error as error:
        raise InputError(
            f"--{flag}={condition!r} is not a valid condition: {format_error(error)}. Write one SQL expression, with "
            f"'single quotes' around text and \"double quotes\" around a column name that has spaces. "
            f"The columns are {format_names(column_names)}."
        ) from None
    return np.ma.filled(values, False)


def format_error(error: Exception) -> str:
    """Returns the first line of DuckDB's message, without its advice on options that only SQL has."""
    first_line = str(error).partition("\n")[0]
    return re.sub(r'^[\w ]+ Error: |,? in file ".*?",?| Try .*', "", first_line).rstrip(".! ")


def format_names(names: Sequence[str], separator: str = ", ") -> str:
    """Returns up to 40 quoted `names` for an error message."""
    return separator.join(repr(name[:60]) for name in names[:40]) + (", ..." if len(names) > 40 else "")
