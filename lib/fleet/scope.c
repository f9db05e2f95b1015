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

void code_ids_deinit(struct code_ids *code)
{
	buffer_deinit(&code->functions);
	buffer_deinit(&code->frames);
	buffer_deinit(&code->stacks);
}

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

static bool already_found(const struct scope *scope)
{
	const struct buffer *now = &scope->ids[KIND_FUNCTION], *then = &scope->code->functions;

	return scope->code->days.first <= scope->days.first &&
	       scope->days.last <= scope->code->days.last && now->size == then->size &&
	       (now->size == 0 || memcmp(now->data, then->data, now->size) == 0);
}

static int choose_frames(struct scope *scope, struct error *err)
{
	struct code_ids *code = scope->code;
	int r = choose_ids(scope, KIND_FUNCTION, err);

	if (r < 0 || already_found(scope))
		return r;
	code_ids_deinit(code);
	code->days = scope->days;
	r = names_find_frames(scope->names, code->days, &scope->ids[KIND_FUNCTION], &code->frames,
			      err);
	if (r < 0) {
		code_ids_deinit(code);
		return r;
	}
	code->functions = scope->ids[KIND_FUNCTION];
	scope->ids[KIND_FUNCTION] = (struct buffer){ 0 };
	return 0;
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
		r = choose_frames(scope, err);
	return r;
}

int scope_find_stacks(struct scope *scope, struct error *err)
{
	struct code_ids *code = scope->code;

	if (code->stacks.size > 0)
		return 0;

	int r = names_find_stacks(scope->names, code->days, &code->frames, &code->stacks, err);

	buffer_append(&code->stacks, &(uint64_t){ 0 }, sizeof(uint64_t));
	if (r < 0)
		buffer_deinit(&code->stacks);
	return r;
}

int scope_select(const struct scope *scope, const struct scope_query *query, fleet_row_fn read_row,
		 void *userdata, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };
	struct fleet_ids tables[ARRAY_SIZE(filters) + 1];
	size_t n_tables = 0;

	buffer_print(&sql, FLEET_SELECT ", * FROM (SELECT %s FROM counts FINAL %s WHERE %s AND ",
		     query->columns, query->joined, query->condition);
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
	buffer_print(&sql, " %s " SETTINGS ")", query->rest);
	return fleet_select(scope->names->client, buffer_text(&sql), tables, n_tables, read_row,
			    userdata, err);
}
