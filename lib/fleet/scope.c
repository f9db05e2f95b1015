#include "fleet/scope.h"

#include <inttypes.h>

#include "fleet/columns.h"

/* A block's windows have their middles in its period, so it reaches a little past that. */
#define PERIOD_SLACK FLEET_PERIOD_USEC

/* A row holds thousands of samples, and old servers size their buffers by rows alone. */
#define SETTINGS "SETTINGS max_block_size = 1024"

static const struct {
	enum kind kind;
	const char *column;
	const char *table;
} filters[] = {
	{ KIND_HOST, "host", "chosen_hosts" },
	{ KIND_EVENT, "event", "chosen_events" },
	{ KIND_TASK, "task", "chosen_tasks" },
};

void scope_deinit(struct scope *scope)
{
	for (enum kind kind = 0; kind < N_KINDS; kind++)
		buffer_deinit(&scope->ids[kind]);
}

static int64_t first_second(const struct scope *scope)
{
	return MAX(scope->range.start - FLEET_PERIOD_USEC - PERIOD_SLACK, 0) / USEC_PER_SEC;
}

static int64_t last_second(const struct scope *scope)
{
	return MIN((scope->range.end + PERIOD_SLACK) / USEC_PER_SEC, UINT32_MAX);
}

static int choose_ids(struct scope *scope, enum kind kind, struct error *err)
{
	const struct scan_needs *needs = scope->needs;
	const struct dictionary *dictionary = &scope->names->dictionary;
	enum kind stored = kind == KIND_FUNCTION ? KIND_FRAME : kind;
	int r = names_list(scope->names, kind, scope->days, err);

	if (r < 0)
		return r;

	AUTO_FREE bool *wanted = calloc(dictionary_count(dictionary, stored), sizeof(*wanted));

	r = wanted ? needs->choose(needs->userdata, dictionary, stored, wanted, err)
		   : error_oom(err);
	if (r < 0)
		return r;
	HASHMAP_FOREACH(const struct name, name, &scope->names->known[kind]) {
		if (!wanted[name->local])
			continue;
		buffer_append(&scope->ids[kind], &name->id, sizeof(name->id));
		scope->first[kind] = scope->first[kind] ?: name->local;
	}
	return scope->ids[kind].failed ? error_oom(err) : 0;
}

int scope_choose(struct scope *scope, struct error *err)
{
	int r = 0;

	scope->days = (struct days){ first_second(scope) * USEC_PER_SEC / USEC_PER_DAY,
				     last_second(scope) * USEC_PER_SEC / USEC_PER_DAY };
	for (size_t i = 0; i < ARRAY_SIZE(filters) && r >= 0 && !scope->empty; i++) {
		if (!scope_filters(scope, filters[i].kind))
			continue;
		r = choose_ids(scope, filters[i].kind, err);
		scope->empty = scope->first[filters[i].kind] == 0;
	}
	if (r >= 0 && !scope->empty && scope_filters(scope, KIND_FRAME))
		r = choose_ids(scope, KIND_FUNCTION, err)
			    ?: code_find_frames(scope->code, scope->names, scope->days,
						&scope->ids[KIND_FUNCTION], err);
	return r;
}

int scope_select(const struct scope *scope, const struct scope_query *query, fleet_row_fn read_row,
		 void *userdata, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };
	struct fleet_ids tables[ARRAY_SIZE(filters) + 2];
	size_t n_tables = 0;

	/* In brackets of their own, the conditions on a row are not repeated for each element. */
	buffer_print(&sql, FLEET_SELECT ", * FROM (SELECT %s FROM counts %s %s WHERE (%s AND ",
		     query->columns, query->with_copies ? "" : "FINAL", query->joined, query->rows);
	days_print(&sql, scope->days);
	buffer_print(&sql,
		     " AND period >= toDateTime(%" PRId64 ") AND period <= toDateTime(%" PRId64 ")"
		     " AND end_usec > %" PRId64 " AND start_usec < %" PRId64
		     " AND toUInt32(received) < %" PRIu32,
		     first_second(scope), last_second(scope), scope->range.start, scope->range.end,
		     scope->snapshot);
	for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
		if (!scope_filters(scope, filters[i].kind))
			continue;
		buffer_print(&sql, " AND %s IN %s", filters[i].column, filters[i].table);
		tables[n_tables++] =
			(struct fleet_ids){ filters[i].table, &scope->ids[filters[i].kind] };
	}
	if (query->code)
		tables[n_tables++] = (struct fleet_ids){ "code", query->code };
	if (query->programs)
		tables[n_tables++] = (struct fleet_ids){ "programs", query->programs };
	buffer_print(&sql, ")%s%s %s " SETTINGS ")", query->elements ? " AND " : "",
		     query->elements ?: "", query->rest);
	return fleet_select(scope->names->client, buffer_text(&sql), tables, n_tables, read_row,
			    userdata, err);
}
