/* What one fleet has acknowledged of one store. Losing it costs nothing but sending that again. */
#pragma once

#include "export/bookmark.h"
#include "fleet/batch.h"

struct push_state {
	char *path;
	const char *store;
	int lock;
	uint64_t checksum; /* of the file */
	struct bookmark bookmark;
	struct fleet_known known;
};

#define PUSH_STATE_EMPTY ((struct push_state){ .lock = -1, .known = FLEET_KNOWN_EMPTY })

/* `folder` is NULL for the default, and is created if need be. -EBUSY if another push has the lock.
 */
int push_state_lock(struct push_state *state, const char *folder, const char *store, uint64_t fleet,
		    struct error *err);

/* A file that is missing or damaged leaves the state empty; `notifier` hears of the latter. */
void push_state_read(struct push_state *state, const struct notifier *notifier);

/* Replaces the file, whole or not at all, unless nothing has changed. */
int push_state_save(struct push_state *state, struct error *err);
void push_state_deinit(struct push_state *state);
