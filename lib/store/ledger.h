/*
 * Which windows each block counts. A window is known in every store by the run that sampled it and
 * its number there: a block that was copied belongs to a new run, whose report names that origin.
 */
#pragma once

#include "store/store.h"

struct window_span {
	struct run_id run;
	int64_t first;
	int64_t last; /* inclusive */
};

/* Starts zeroed. */
struct window_set {
	struct window_span *spans;
	size_t count;
	size_t capacity;
};

void window_set_deinit(struct window_set *set);
/* False if memory ran out. */
bool window_set_add(struct window_set *set, struct window_span span);
/* Sorts and joins the spans, which the two questions rely on. */
void window_set_settle(struct window_set *set);
bool window_set_overlaps(const struct window_set *set, struct window_span span);
bool window_set_covers(const struct window_set *set, struct window_span span);

/* In lower-case hex. */
struct run_id_text {
	char text[2 * sizeof(struct run_id) + 1];
};

struct run_id_text run_id_format(struct run_id id);
bool run_id_parse(const char *text, struct run_id *ret);

static inline bool run_id_equal(const struct run_id *a, const struct run_id *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

struct ledger_entry {
	int64_t block;
	int64_t segment;
	int64_t first_serial;
	struct interval time;
	enum tier tier;
	bool of_daemon;
	bool thinned;
	bool partial;               /* the block has only some of these windows' rows */
	struct run_id run;          /* in this store */
	struct window_span windows; /* of the origin */
	/* When the origin was first stored. Two imports of one capture may differ in its names. */
	int64_t created;
};

/* Starts zeroed. */
struct ledger {
	struct ledger_entry
		*entries; /* by block; a block's in the order in which they were sampled */
	size_t count;
	size_t capacity;
	int64_t last_serial;
};

void ledger_deinit(struct ledger *ledger);

/* Of anything that has `entries` and `count`. */
#define LEDGER_FOREACH(entry, ledger)                                \
	for (const struct ledger_entry *(entry) = (ledger)->entries; \
	     (entry) && (entry) < (ledger)->entries + (ledger)->count; (entry)++)

struct database;

int ledger_load(struct database *db, struct ledger *ledger, struct error *err);
int store_ledger(struct store_reader *reader, struct ledger *ledger, struct error *err);

/* A block's entries. Only a damaged store has a block without any. */
struct ledger_block {
	const struct ledger_entry *entries;
	size_t count;
};

struct ledger_block ledger_find(const struct ledger *ledger, int64_t block);
