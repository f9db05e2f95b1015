/*
 * Tallies on their way into a table. A lookup mostly misses the CPU's caches, so several are made
 * at once. All in a batch are of one table and one process.
 */
#pragma once

#include "collect/spans.h"
#include "record/branch.h"
#include "record/memory.h"

/* How many of a kind gather before all are counted. A sample adds two sites at most. */
#define BATCH_SIZE 256

_Static_assert(BATCH_SIZE + BRANCH_STACK_MAX <= TALLIES_MAX, "a full batch");

/* Starts zeroed, but for `rows`. */
struct batch {
	struct cpu_table *table;
	struct row_sink rows; /* takes what the table's tallies have no room for */
	uint64_t context;     /* the id of that of the sample at hand, in its place in a key */
	struct batch_counts {
		uint32_t sites;
		uint32_t accesses;
		uint32_t branches;
	} added, kept; /* the difference is the sample at hand */
	struct site_tally sites[BATCH_SIZE + 1];
	struct access_tally accesses[BATCH_SIZE];
	struct spans spans;
	struct branch_tally branches[BATCH_SIZE + BRANCH_STACK_MAX];
};

/*
 * Starts a sample of the batch's table and process. False if nothing of it can be tallied. Whoever
 * changes the table or the context sets `context` to 0.
 */
static inline bool batch_enter(struct batch *batch, const struct viewpoint *view,
			       const struct row_context *context)
{
	if (batch->context == 0)
		batch->context = (uint64_t)tally_add_context(batch->table, context)
				 << TALLY_CONTEXT;
	spans_enter(&batch->spans, batch->table, view->running);
	return batch->context != 0;
}

/* Each gives false if its part of the sample must become rows instead. */
bool batch_add_leaf(struct batch *batch, struct viewpoint *view, const struct sample *sample);
bool batch_add_facts(struct batch *batch, struct viewpoint *view, const struct sample_facts *facts);

/*
 * For at most BRANCH_STACK_MAX entries. Stores the indexes of those that must become rows, oldest
 * first, and returns how many they are.
 */
size_t batch_add_branches(struct batch *batch, struct viewpoint *view,
			  const struct branch_reader *reader, uint16_t *ret_left);

/* One of these ends a sample. It is counted at once if the table may have no room for it. */
void batch_keep(struct batch *batch);
void batch_drop(struct batch *batch);

/* Counts all that was kept. */
void batch_flush(struct batch *batch);

/* Whether the table takes a full batch and any one sample, so that neither can overflow. */
static inline bool batch_has_room(const struct batch *batch)
{
	return quota_is_ample(&batch->table->entries, 3 * BATCH_SIZE + 8 * BRANCH_STACK_MAX);
}
