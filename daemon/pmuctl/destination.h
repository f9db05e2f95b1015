/* Where an export goes. A regular file is replaced only once the new one is complete. */
#pragma once

#include "base/error.h"

/* Starts zeroed. */
struct destination {
	FILE *file;
	const char *name; /* for messages */
	char *temporary;
	char *target;
};

/* `path` is NULL for standard output. `store` is the file that must not be overwritten. */
int destination_open(struct destination *destination, const char *path, const char *store,
		     struct error *err);

/* Fails if `path`, which may be NULL, is a file of that store. */
int destination_spare_store(const char *path, const char *store, struct error *err);

/* Reports any error in writing `file`, and otherwise puts the file in its place. */
int destination_commit(struct destination *destination, struct error *err);

/* Discards what was not committed. */
void destination_deinit(struct destination *destination);
