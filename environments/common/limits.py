"""The stated limits on what users bring. docs/environment-format.md lists them."""

MB = 1024 * 1024

FILE_BYTES = 2048 * MB  # after unpacking, too
PACKING = 300  # a file may unpack to so many times its size,
ALWAYS_UNPACKED = 64 * MB  # or to this
JSON_FILE_BYTES = 1024 * MB  # one JSON document has to be read whole
YAML_BYTES = 1 * MB
ROW_BYTES = 16 * MB
TRAJECTORY_BYTES = 256 * MB  # of one record of another tool, which may repeat much
ROWS = 2_000_000
COLUMNS = 1_000
NESTING = 64
TASK_TOOLS = 500
ID_CHARS = 200
PATH_CHARS = 1_000
FOLDER_DEPTH = 64
WORKSPACE_FILES = 100_000
SOURCE_CHARS = 200_000  # of one script or Python source
STATE_BYTES = 16 * MB
REQUEST_BYTES = 32 * MB  # of an agent's request to the gateway
OUTPUT_BYTES = 256 * MB  # a command that prints more is stopped

GRADER_SECONDS = 3.0  # of CPU, for one grader on one rollout
TEMPLATE_SECONDS = 1.0  # of CPU, for all the templates on one row
POOL_MEMORY_BYTES = 3072 * MB


def format_size(count: int) -> str:
    return f"{count // (1024 * MB)} GB" if count >= 1024 * MB else f"{count // MB} MB"
