/* Which tiers can answer a query, and telling what the answer lacks because of them. */
#pragma once

#include "query/query.h"

/* Sets the query's `blocks` and `lacks_windows`. */
int tiers_choose(struct query *query, bool stacks_only, struct error *err);

/* After the survey: tells the source's notifier if part of the range is left out. */
void tiers_tell(const struct query *query);

/* How much of each table that counts addresses has only functions left. Starts zeroed. */
struct address_loss {
	double all[N_TABLES];
	double pruned[N_TABLES];
};

/* `chaff`, unless it is NULL, has for each table what a sieve kept out of the block. */
void address_loss_add(struct address_loss *loss, const struct block *block,
		      const struct chaff *chaff);
void address_loss_tell(const struct address_loss *loss, const struct notifier *notifier);
