-- A copy of each prompt, story, antonym pair and system that a HIT or a vote refers to.
CREATE TABLE judged_records (
    origin TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL,
    position INTEGER NOT NULL,  -- index in its file when it was recorded
    content TEXT NOT NULL,  -- JSON
    PRIMARY KEY (origin, kind, id)
);
