"""The limits on a request and on the server's load. `docs/server.md` lists them."""

MAX_BODY_BYTES = 2 << 20
BODY_TIMEOUT_SECONDS = 30
MAX_NAME_CHARACTERS = 2000
MAX_DESCRIPTION_CHARACTERS = 20_000
MAX_TOP = 1000
MAX_BEAM = 256
MAX_BATCH_ROWS = 1000
MAX_RELATION_QUERIES = 10  # each scores every relation
MAX_RESULT_ROWS = 100_000
MAX_REASON_ROWS = 1000  # each searches for paths
MAX_LIST_ITEMS = 10_000  # candidates, extra facts, extra entities and marks

MAX_CONCURRENT_REQUESTS = 256
MAX_PENDING_CALLS = 32  # for requests that are not coalesced
MAX_PENDING_ANALYSES = 8  # accuracy, and requests with extra facts
MAX_PENDING_DETECTIONS = 4
