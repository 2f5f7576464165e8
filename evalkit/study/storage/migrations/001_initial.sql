-- Schema version 0 created each table on first use, so an unversioned database holds any subset of these.

CREATE TABLE IF NOT EXISTS votes (
    id INTEGER PRIMARY KEY,  -- order of arrival
    key TEXT NOT NULL UNIQUE, origin TEXT NOT NULL, task TEXT NOT NULL, item TEXT NOT NULL,
    system_a TEXT NOT NULL, system_b TEXT NOT NULL, answer TEXT NOT NULL,
    rater TEXT, prompt TEXT, seconds REAL, submitted_at REAL, reward REAL
);
CREATE TABLE IF NOT EXISTS exclusions (vote TEXT PRIMARY KEY REFERENCES votes (key), reason TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS checks (
    key TEXT PRIMARY KEY, origin TEXT NOT NULL, rater TEXT NOT NULL, passed INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS imported_tasks (
    origin TEXT NOT NULL, name TEXT NOT NULL, task TEXT NOT NULL, currency TEXT NOT NULL, PRIMARY KEY (origin, name)
);
CREATE TABLE IF NOT EXISTS imported_files (
    origin TEXT NOT NULL, task TEXT NOT NULL, file TEXT NOT NULL, reading TEXT NOT NULL,
    PRIMARY KEY (origin, task, file)
);
CREATE TABLE IF NOT EXISTS imported_texts (
    item TEXT NOT NULL, system TEXT NOT NULL, text TEXT NOT NULL, context TEXT NOT NULL, PRIMARY KEY (item, system)
);

CREATE TABLE IF NOT EXISTS venues (origin TEXT PRIMARY KEY, url TEXT NOT NULL, server TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS panels (
    origin TEXT, grp TEXT, task TEXT NOT NULL, system_a TEXT NOT NULL, system_b TEXT NOT NULL,
    design TEXT NOT NULL, cap INTEGER NOT NULL, most_votes INTEGER NOT NULL, wanted INTEGER NOT NULL,
    PRIMARY KEY (origin, grp)
);
CREATE TABLE IF NOT EXISTS published (
    origin TEXT, key TEXT, task TEXT NOT NULL, item TEXT NOT NULL,
    system_a TEXT NOT NULL, system_b TEXT NOT NULL, prompt TEXT NOT NULL,
    PRIMARY KEY (origin, key)
);
CREATE TABLE IF NOT EXISTS excluded_raters (origin TEXT, rater TEXT, reason TEXT NOT NULL, PRIMARY KEY (origin, rater));
CREATE TABLE IF NOT EXISTS batch_rows (key TEXT PRIMARY KEY, inputs TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS crowd_notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS bonuses (
    submission TEXT NOT NULL, cents INTEGER NOT NULL,
    earlier INTEGER NOT NULL,  -- how many bonuses Prolific listed for it before this one
    attempted REAL NOT NULL, confirmed INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS commitments (origin TEXT, grp TEXT, terms TEXT NOT NULL, PRIMARY KEY (origin, grp));
