/* Digests as rows of the fleet's tables. It knows nothing of stores or files. */
#pragma once

#include "fleet/client.h"
#include "store/ledger.h"

/* Past so many ids a host forgets them, and sends again what it needs. */
#define FLEET_KNOWN_MAX (UINT32_C(1) << 19)

/* The entries that one host has put in batches, for one day. */
struct fleet_known {
	uint32_t day;
	struct hashmap keys; /* of uint64_t: an id plus its kind */
};

#define FLEET_KNOWN_EMPTY      \
	((struct fleet_known){ \
		.keys = hashmap_make(sizeof(uint64_t), sizeof(uint64_t), HASHMAP_LIMIT_MAX) })

void fleet_known_deinit(struct fleet_known *known);

/* Five minutes of one host. A version with the same first window and more windows replaces it. */
struct fleet_block {
	const struct block *block; /* of a digest */
	const struct dictionary *dictionary;
	const char *labels; /* as in struct host */
	int64_t period;     /* from fleet_period(), and one that fleet_period_fits() */
	struct run_id run;  /* of its first window */
	int64_t first_window;
	uint32_t windows;
};

/* The start of the five minutes of UTC that hold the middle of that time. */
int64_t fleet_period(struct interval time);

/* Whether ClickHouse's types can hold it. */
bool fleet_period_fits(int64_t period);

/* Starts zeroed. */
struct fleet_batch {
	uint32_t day;
	uint32_t blocks;
	struct buffer entries[N_KINDS];
	struct buffer counts;
};

/* Leaves it empty and usable. */
void fleet_batch_deinit(struct fleet_batch *batch);

/* Whether a block of that period belongs in it. If not, send it and start another. */
bool fleet_batch_accepts(const struct fleet_batch *batch, int64_t period);

/*
 * Adds the block, and those of its entries that are not `known`, which they then are. So `known` is
 * true only once the batch has been sent. After a failure both are of no use.
 */
int fleet_batch_add(struct fleet_batch *batch, const struct fleet_block *block,
		    struct fleet_known *known, struct error *err);

/*
 * Inserts the entries, and only then the counts that refer to them. After a failure another call
 * goes on with what has not been acknowledged; after success the batch is empty.
 */
int fleet_batch_send(struct fleet_batch *batch, struct fleet_client *client, struct error *err);
