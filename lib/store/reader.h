/* What the reader's two files share. */
#pragma once

#include <sys/stat.h>

#include "base/arena.h"
#include "store/database.h"
#include "store/read-ahead.h"
#include "store/store.h"

struct store_reader {
	struct database db;
	struct notifier notifier;
	bool unlocked;      /* see open_for_reading() */
	struct stat status; /* of the file, when it was opened */

	struct stored_run *runs;
	size_t n_runs;
	size_t runs_capacity;
	struct arena texts;

	struct hashmap warned; /* segments whose damage has been told, so that each is told once */
	struct read_ahead ahead;
};

/* Fails if what has been read may not be one snapshot after all. */
int reader_check_snapshot(const struct store_reader *reader, struct error *err);
