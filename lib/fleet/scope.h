/*
 * The rows of `counts` that a scan is about. The query layer judges the names, by the same rules as
 * for a store, and ClickHouse gets the ids of those that passed: no user's text reaches it.
 */
#pragma once

#include "fleet/code.h"
#include "query/source.h"

struct scope {
	struct names *names;
	const struct scan_needs *needs;
	struct code *code;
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

/* "SELECT `columns` FROM counts FINAL `joined` WHERE `rows` AND `elements` `rest`" */
struct scope_query {
	const char *columns;
	const char *joined;
	const char *rows;     /* a condition on rows, which the scope's own join */
	const char *elements; /* one on the elements of joined arrays, or NULL */
	const char *rest;
	bool with_copies; /* leave out FINAL */
	/* If set, the temporary tables of these names. */
	const struct buffer *code;
	const struct buffer *programs;
};

int scope_select(const struct scope *scope, const struct scope_query *query, fleet_row_fn read_row,
		 void *userdata, struct error *err);
