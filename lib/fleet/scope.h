/*
 * The rows of `counts` that a scan is about. The query layer judges the names, by the same rules as
 * for a store, and ClickHouse gets the ids of those that passed: no user's text reaches it.
 */
#pragma once

#include "fleet/names.h"
#include "query/source.h"

/* Finding these takes the longest, and the scans of one question all ask for the same. */
struct code_ids {
	struct days days;
	struct buffer functions;
	struct buffer frames;
	struct buffer stacks; /* and 0; empty until they are asked for */
};

void code_ids_deinit(struct code_ids *code);

struct scope {
	struct names *names;
	const struct scan_needs *needs;
	struct code_ids *code;
	struct interval range; /* within what the fleet holds */
	uint32_t snapshot;     /* blocks that arrived from this second on are left out */

	/* Set by scope_choose(). */
	struct days days;
	struct buffer ids[N_KINDS]; /* of the hosts, events and tasks that matter */
	uint32_t first[N_KINDS];    /* one of those in the dictionary, which stands for all */
	bool empty;                 /* no host, event or task does */
};

void scope_deinit(struct scope *scope);
int scope_choose(struct scope *scope, struct error *err);

static inline bool scope_filters(const struct scope *scope, enum kind kind)
{
	return scope->needs->filtered & KIND_BIT(kind);
}

/* Makes `code->stacks` ready. */
int scope_find_stacks(struct scope *scope, struct error *err);

/*
 * Runs "SELECT `columns` FROM counts `joined` WHERE `condition` `rest`" on the scope's rows. The
 * condition may use the table `code`, which has those ids.
 */
struct scope_query {
	const char *columns;
	const char *joined;
	const char *condition;
	const char *rest;
	const struct buffer *code;
};

int scope_select(const struct scope *scope, const struct scope_query *query, fleet_row_fn read_row,
		 void *userdata, struct error *err);
