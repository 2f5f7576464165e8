-- Imported votes that some file showed as finished. An older copy that shows them as unfinished excludes nothing.
CREATE TABLE imported_finished_votes (vote TEXT PRIMARY KEY) WITHOUT ROWID;
