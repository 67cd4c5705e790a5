"""The tables of a tensor file: ccv's two, and our side tables. See docs/file-format.md."""

VERSION = 1  # of the entries that we write in the side table

TENSORS = """CREATE TABLE IF NOT EXISTS main.tensors (name TEXT, type INTEGER, format INTEGER, \
datatype INTEGER, dim BLOB, data BLOB, PRIMARY KEY (name))"""

SPLITS = """CREATE TABLE IF NOT EXISTS main.tensor_splits (name TEXT, part INTEGER, data BLOB, \
PRIMARY KEY (name, part))"""

ENTRIES = """CREATE TABLE IF NOT EXISTS main.ccvnn_tensors (name TEXT, version INTEGER, \
dtype TEXT, shape TEXT, checksums BLOB, PRIMARY KEY (name)) WITHOUT ROWID"""

# What `ccvnn.nn` knows of a model besides its tensors. Only a checkpoint has it.
MODELS = "CREATE TABLE IF NOT EXISTS main.ccvnn_models (name TEXT PRIMARY KEY, description TEXT)"

# The triggers run in whichever program changes a row, so an entry never outlives what it describes.
# Old files keep some names as numbers, hence the casts.
_FORGET_OLD = "DELETE FROM ccvnn_tensors WHERE name = CAST(old.name AS TEXT);"
_FORGET_NEW = "DELETE FROM ccvnn_tensors WHERE name = CAST(new.name AS TEXT);"
TRIGGERS = {
    "ccvnn_insert": f"AFTER INSERT ON tensors BEGIN {_FORGET_NEW} END",
    "ccvnn_delete": f"AFTER DELETE ON tensors BEGIN {_FORGET_OLD} END",
    "ccvnn_update": (
        f"AFTER UPDATE OF datatype, dim, data ON tensors BEGIN {_FORGET_OLD} {_FORGET_NEW} END"
    ),
    "ccvnn_rename": (
        f"AFTER UPDATE OF name ON tensors WHEN new.name != old.name BEGIN {_FORGET_NEW}"
        " UPDATE ccvnn_tensors SET name = new.name WHERE name = CAST(old.name AS TEXT); END"
    ),
}

# Which of these a file has. A view in place of a table does not count: it could run for ever.
PRESENT = """SELECT lower(name) FROM main.sqlite_master
WHERE type IN ('table', 'trigger') AND tbl_name COLLATE NOCASE IN
('tensors', 'tensor_splits', 'ccvnn_tensors')"""

# Entries can be believed only while these stand. Dropping `tensors` takes the triggers along.
GUARDED = frozenset({"tensors", "ccvnn_tensors", "ccvnn_insert"})

CREATE = [
    TENSORS,
    ENTRIES,
    "DELETE FROM main.ccvnn_tensors",
    *(f"DROP TRIGGER IF EXISTS main.{name}" for name in TRIGGERS),
    *(f"CREATE TRIGGER main.{name} {body}" for name, body in TRIGGERS.items()),
]
