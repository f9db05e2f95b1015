/*
 * A store as the queue of what is to be pushed. A period is sent whenever one of its windows is not
 * done, and always whole: every version of it then starts with the same window, so the fleet keeps
 * one of them, whatever became of acknowledgements, of the bookmark or of the host.
 */
#pragma once

#include "export/bookmark.h"
#include "fleet/batch.h"

/* What was left out for good, or for now. Each time is empty if there is no such thing. */
struct spool_report {
	struct interval taken;   /* into batches */
	struct interval waiting; /* for its period to close */
	struct interval too_old; /* for the fleet to keep */
	int64_t expired_until;   /* before this, some left the store unsent; or 0 */
	uint64_t blocks;
	uint64_t windows;
};

struct spool {
	const char *store;
	const char *labels;
	int64_t kept_since; /* the fleet would drop periods before this */
	const struct notifier *notifier;
	struct bookmark *bookmark;
	struct fleet_known *known;
	struct spool_report report; /* starts zeroed, and adds up over calls */
};

/*
 * Fills an empty batch with the oldest periods that are due, from a snapshot that ends with the
 * call. It moves `bookmark` and `known` on, so save them only once the batch has been sent. 1 if
 * more is due, else 0.
 */
int spool_take(struct spool *spool, struct fleet_batch *batch, struct error *err);
