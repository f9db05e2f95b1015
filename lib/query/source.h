/* Where a query's blocks come from. Nothing else in this folder knows what kind of place it is. */
#pragma once

#include "base/progress.h"
#include "query/coverage.h"
#include "store/ledger.h"

struct source;

/* Takes a snapshot, so that every scan sees the same blocks. Close it before waiting for a person.
 */
int source_open_store(const char *path, const struct notifier *notifier, struct source **ret,
		      struct error *err);
void source_close(struct source *source);
DEFINE_CLEANUP(struct source, source_close)

/* The same blocks, for another thread to read. NULL if they cannot be had, which is no error. */
struct source *source_duplicate(const struct source *source, const struct notifier *notifier);

const struct store_summary *source_summary(const struct source *source);

/* "store", "fleet" or the like, for messages. */
const char *source_noun(const struct source *source);

/* Hears what makes an answer less than was asked for. */
const struct notifier *source_notifier(const struct source *source);

#define KIND_BIT(kind) (1U << (kind))

/*
 * What a scan's visitor tells apart. A source whose rows are summed far away leaves out or merges
 * whatever makes no difference by this. Any other source ignores it.
 */
struct scan_needs {
	uint32_t keys;        /* KEY_BIT()s of what must stay apart, of hosts, tasks and time */
	struct steps steps;   /* of time */
	bool each_block;      /* instead of steps, blocks of different times stay apart */
	bool names_only;      /* the visitor wants a frame of each function, and no rows */
	bool stackless;       /* all samples may have stack 0 */
	bool neighbours_only; /* of a stack, the chosen frames and those next to them will do */
	bool weightless;      /* samples are weighed by their CPU time */
	bool by_binary;   /* frames are chosen by binary, and no address outside those matters */
	bool all_targets; /* a branch that may be indirect matters, whatever its frames */

	/* KIND_BIT()s, among hosts, events, tasks and frames, of what `choose` may refuse. */
	unsigned filtered;
	/*
	 * Says for each id of that kind whether its rows matter. A frame stands for its function.
	 * Samples whose stacks have no such frame still count, but may have stack 0.
	 */
	int (*choose)(void *userdata, const struct dictionary *dictionary, enum kind kind,
		      bool *wanted, struct error *err);
	void *userdata;
};

/* As store_lacks_windows(), store_runs() and store_scan(). `needs` may be NULL. */
int source_lacks_windows(struct source *source, const struct store_selection *range,
			 struct error *err);
int source_runs(struct source *source, const struct stored_run **ret, size_t *ret_count,
		struct error *err);
int source_scan(struct source *source, const struct store_selection *range,
		const struct scan_needs *needs, store_visit_fn visit, void *userdata,
		struct error *err);

/* As store_ledger(). -EOPNOTSUPP unless the source is one store. */
int source_ledger(struct source *source, struct ledger *ledger, struct error *err);

/* Later scans leave out these blocks, as `skipped` does in a store_selection. */
void source_skip(struct source *source, const struct hashmap *blocks);

/* Hears of each block that is read. A scan is taken to be as long as the one before. */
void source_watch(struct source *source, struct progress progress);

/* The ledger's ids of the blocks that the latest scan has visited so far. Returns their number. */
size_t source_scanned_blocks(const struct source *source, const int64_t **ret);
/* The last of those, during a visit. */
int64_t source_current_block(const struct source *source);

/* ---- For a kind of source ---- */

struct source_kind {
	const char *noun;
	void (*close)(void *state);
	int (*scan)(void *state, const struct store_selection *range,
		    const struct scan_needs *needs, store_visit_fn visit, void *userdata,
		    struct error *err);
	int (*lacks_windows)(void *state, const struct store_selection *range, struct error *err);
	/* These three may be NULL. */
	int (*runs)(void *state, const struct stored_run **ret, size_t *ret_count,
		    struct error *err);
	int (*ledger)(void *state, struct ledger *ledger, struct error *err);
	/* Opens the same place again, as it is now. */
	int (*reopen)(void *state, const struct notifier *notifier, struct source **ret);
};

/* Takes over `state`, even if it fails. */
int source_new(const struct source_kind *kind, void *state, const struct store_summary *summary,
	       const struct notifier *notifier, struct source **ret, struct error *err);
