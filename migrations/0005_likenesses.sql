-- Projections of which inputs read the same once they are normalised.
-- The transaction that adds these tables also fills them from the log.

-- This table and the next are as `digests` and `overlaps`, for suites that have their inputs.
CREATE TABLE likenesses (
    digest INTEGER NOT NULL,
    suite INTEGER NOT NULL,
    split TEXT NOT NULL,
    PRIMARY KEY (digest, suite, split)
) WITHOUT ROWID;

CREATE TABLE near_overlaps (
    suite INTEGER NOT NULL,
    split TEXT NOT NULL,
    other INTEGER NOT NULL,
    other_split TEXT NOT NULL,
    PRIMARY KEY (suite, split, other, other_split)
) WITHOUT ROWID;

-- A row for each suite, with the list of its cases that share an input.
CREATE TABLE repeats (
    suite INTEGER PRIMARY KEY,
    cases TEXT NOT NULL,
    digest BLOB NOT NULL
);
