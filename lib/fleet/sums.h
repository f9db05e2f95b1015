/* What ClickHouse has summed, as digests for the query layer. */
#pragma once

#include "fleet/scope.h"

struct sums {
	struct hashmap blocks; /* of struct summed_block */
	/* The most that any sum of weights or nanoseconds comes to in one period. */
	uint64_t peak;
	bool has_tickets; /* for names_stack(), in place of stacks */
};

struct summed_block {
	struct summed_key {
		struct interval time;
		uint64_t host;    /* in the dictionary */
		int64_t recorded; /* as in a stored_block */
	} key;
	struct block block;
};

struct sums sums_make(uint64_t peak);
void sums_deinit(struct sums *sums);

/* Room for a row in the block of that time and host. NULL if memory ran out, or it is full. */
void *sums_add_row(struct sums *sums, struct summed_key key, enum table table);

/* The totals of each period, then each host with its events, but no counts. Raises `peak`. */
int sums_survey(struct sums *sums, struct scope *scope, struct error *err);

/* The rows of one other table. */
int sums_fetch(struct sums *sums, struct scope *scope, enum table table, struct error *err);
