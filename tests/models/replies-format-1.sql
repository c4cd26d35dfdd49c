-- A reply store as release 0.1 wrote it. Later releases must still read it: never edit this file.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE batches (submitted REAL PRIMARY KEY, id TEXT, keys TEXT NOT NULL);
CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
INSERT INTO "replies" VALUES('49e574651fff90602e8ed03d407c710a','{"text": "Let me look.", "tool_calls": [["find_order", {"id": "007"}]], "stop": "end", "usage": [12, 5, 1024, 0], "cost_usd": 1.4e-05, "latency_s": 0.5}');
COMMIT;
