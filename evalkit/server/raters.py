"""Queries on the `raters` table, which holds one `RaterState` for each pool and worker."""

from evalkit.protocol.raters import RaterStage, RaterState
from evalkit.server.store import ServerStore


def load_rater(store: ServerStore, pool_id: str, worker_id: str) -> RaterState | None:
    row = store.execute("SELECT state FROM raters WHERE pool = ? AND worker = ?", (pool_id, worker_id)).fetchone()
    return RaterState.model_validate_json(row[0]) if row else None


def save_rater(store: ServerStore, pool_id: str, worker_id: str, rater: RaterState) -> None:
    store.execute(
        "INSERT INTO raters VALUES (?1, ?2, ?3, ?3, ?4) ON CONFLICT (pool, worker) DO UPDATE SET seen = ?3, state = ?4",
        (pool_id, worker_id, store.now, rater.model_dump_json()),
    )


def count_new_raters(store: ServerStore, pool_id: str, window_seconds: float) -> int:
    query = "SELECT count(*) FROM raters WHERE pool = ? AND joined > ?"
    return store.execute(query, (pool_id, store.now - window_seconds)).fetchone()[0]


def count_remaining_steps(store: ServerStore, pool_id: str, window_seconds: float) -> dict[str, int]:
    """By task, the steps that remain in the sessions of the raters who were active in the last `window_seconds`."""
    rows = store.execute(
        "SELECT json_extract(state, '$.task'), total(json_extract(state, '$.steps') - json_extract(state, '$.done'))"
        " FROM raters WHERE pool = ? AND seen > ? AND json_extract(state, '$.stage') IN (?, ?) GROUP BY 1",
        (pool_id, store.now - window_seconds, RaterStage.QUIZ, RaterStage.WORK),
    )
    return dict(rows.fetchall())
