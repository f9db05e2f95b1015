/*
 * The windows that have been handed on, so that each is handed on once. It names them as the ledger
 * does, which no rollup, restart, clock or copy of the store changes.
 */
#pragma once

#include "query/source.h"

/* Starts zeroed, which is before everything. */
struct bookmark {
	struct window_set done;
	/* Only for noticing what expired: the store's latest run, and the serial reached in it. */
	struct run_id run;
	int64_t created;
	int64_t serial;

	struct ledger ledger; /* of the source that it was applied to */
	struct hashmap
		spent; /* of int64_t: that source's blocks which count a window that is done */
};

void bookmark_deinit(struct bookmark *bookmark);

/* Takes what bookmark_write() wrote, or "", and changes the text. The caller names the file. */
int bookmark_parse(struct bookmark *bookmark, char *text, struct error *err);
void bookmark_write(const struct bookmark *bookmark, FILE *file);

/* Makes the source show only what is new. The bookmark must outlive the source's scans. */
int bookmark_apply(struct bookmark *bookmark, struct source *source, struct error *err);

/*
 * Moves it past the blocks of the source's last scan, and past all that lies before the range. The
 * source's notifier hears of what was lost before it could be handed on.
 */
int bookmark_advance(struct bookmark *bookmark, const struct source *source, struct interval range,
		     struct error *err);

/* ---- For a caller that loads `ledger` and chooses blocks itself ---- */

/* Whether it has never been moved past anything. */
bool bookmark_is_new(const struct bookmark *bookmark);

/* False if the store was replaced, put back to before it, or has lost all of the run it was in. */
bool bookmark_is_reached(const struct bookmark *bookmark);

/* If windows after it have left every tier, the time at which the store now starts; else 0. */
int64_t bookmark_expired_until(const struct bookmark *bookmark);

/* Moves it past those windows. False if memory ran out. */
bool bookmark_pass(struct bookmark *bookmark, const struct window_set *windows);
