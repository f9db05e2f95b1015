/* SQLite reads a page at a time, and for pages as small as ours the calls cost more than the bytes.
 */
#pragma once

#include "store/database.h"

struct read_ahead {
	sqlite3_io_methods methods; /* the file's own, but for xRead */
	const sqlite3_io_methods *real;
	sqlite3_file *file;
	int64_t last_end; /* of the latest read */
	int64_t run;      /* the bytes read in order up to there */
	int64_t start;    /* of `bytes` in the file */
	int64_t size;
	uint8_t bytes[64 * KIB];
};

/*
 * Only for as long as the connection holds one snapshot: no page that it reads from the file can
 * change meanwhile. `ahead` starts zeroed and must not move.
 */
void read_ahead_start(struct read_ahead *ahead, const struct database *db);

/* Before the connection is closed. */
void read_ahead_stop(struct read_ahead *ahead);
