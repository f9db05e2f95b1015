#include "fleet/sums.h"

#include <inttypes.h>

#include "fleet/columns.h"
#include "query/selection.h"

/* What is left of the samples of one context, beside those with stacks that matter. */
struct remainder {
	struct summed_key block;
	struct sample_row row;
};

/* One statement: the rows of one table, summed over whatever the scan does not tell apart. */
struct summing {
	struct sums *sums;
	struct scope *scope;
	enum table table;
	bool by_block;
	int64_t slice; /* in seconds; 0 if the whole range is one */
	bool by_host;
	bool by_task;
	bool by_code;              /* only rows with the frames that were chosen matter */
	bool by_program;           /* and so only those of some programs */
	bool subtracts;            /* the stacks that matter come with the 'ends' of all */
	struct hashmap remainders; /* of struct remainder */

	struct buffer columns;
	struct buffer keys;
	struct buffer joined;
	struct buffer rows;
	struct buffer elements;
	struct buffer programs; /* the ids of those that ran the code */
};

struct sums sums_make(uint64_t peak)
{
	return (struct sums){
		.blocks = hashmap_make(sizeof(struct summed_key), sizeof(struct summed_block),
				       BLOCK_ROWS_MAX),
		.peak = peak,
	};
}

void sums_deinit(struct sums *sums)
{
	HASHMAP_FOREACH(struct summed_block, summed, &sums->blocks)
		block_deinit(&summed->block);
	hashmap_deinit(&sums->blocks);
}

void *sums_add_row(struct sums *sums, struct summed_key key, enum table table)
{
	bool added;
	struct summed_block *summed = hashmap_ensure(&sums->blocks, &key, &added);

	if (!summed)
		return NULL;
	if (added) {
		block_init(&summed->block, BLOCK_ROWS_MAX);
		summed->block.start = key.time.start;
		summed->block.end = key.time.end;
		summed->block.host = key.host;
	}

	void *row = hashmap_append(&summed->block.tables[table], 1);

	return row ? memset(row, 0, table_layouts[table].size) : NULL;
}

/* ---- The statement ---- */

static void summing_deinit(struct summing *summing)
{
	hashmap_deinit(&summing->remainders);
	buffer_deinit(&summing->columns);
	buffer_deinit(&summing->keys);
	buffer_deinit(&summing->joined);
	buffer_deinit(&summing->rows);
	buffer_deinit(&summing->elements);
	buffer_deinit(&summing->programs);
}

/* ClickHouse's sums wrap around, and a large fleet's cycles would within hours. */
static bool fits(const struct summing *summing, int64_t usec)
{
	return summing->sums->peak < INT64_MAX / (uint64_t)(usec / FLEET_PERIOD_USEC + 3);
}

static int64_t choose_slice(const struct summing *summing)
{
	static const int64_t shorter[] = { USEC_PER_DAY, USEC_PER_HOUR };
	const struct scope *scope = summing->scope;
	int64_t step = scope->needs->keys & KEY_BIT(KEY_TIME) ? scope->needs->steps.length : 0;

	if (fits(summing, step ?: scope->range.end - scope->range.start))
		return step;
	for (size_t i = 0; i < ARRAY_SIZE(shorter); i++)
		if (step % shorter[i] == 0 && fits(summing, shorter[i]))
			return shorter[i];
	return FLEET_PERIOD_USEC;
}

static bool is_fetched(const struct summing *summing, const struct fleet_column *column)
{
	return summing->table != TABLE_SAMPLES || !summing->scope->needs->weightless ||
	       column->field.offset != offsetof(struct sample_row, weight);
}

static void add_key(struct summing *summing, const char *expression, const char *name)
{
	const char *comma = summing->keys.size > 0 ? ", " : "";

	buffer_print(&summing->columns, "%s%s%s%s", comma, expression ?: "",
		     expression ? " AS " : "", name);
	buffer_print(&summing->keys, "%s%s", summing->keys.size > 0 ? ", " : "GROUP BY ", name);
}

static void print_context(struct summing *summing)
{
	char slice[64];

	snprintf(slice, sizeof(slice), "toUInt32(intDiv(toUInt32(period), %" PRId64 "))",
		 summing->slice);
	if (summing->by_block) {
		add_key(summing, NULL, "start_usec");
		add_key(summing, NULL, "end_usec");
	} else if (summing->slice > 0) {
		add_key(summing, slice, "slice");
	}
	if (summing->by_host)
		add_key(summing, NULL, "host");
	add_key(summing, NULL, "event");
	if (summing->by_task)
		add_key(summing, NULL, "task");
}

/* An array's element goes by the array's own name. */
static void print_columns(struct summing *summing)
{
	const struct fleet_table *table = &fleet_row_tables[summing->table];

	for (size_t i = 0; i < table->n_columns; i++) {
		const struct fleet_column *column = &table->columns[i];
		char name[32];

		if (!is_fetched(summing, column))
			continue;
		snprintf(name, sizeof(name), "e_%s", column->name);
		buffer_print(&summing->joined, "%s %s.%s AS %s", i == 0 ? "ARRAY JOIN" : ",",
			     table->name, column->name, name);
		if (column->field.offset < table_layouts[summing->table].key_size)
			add_key(summing, NULL, name);
		else
			buffer_print(&summing->columns, ", sum(%s) AS s_%s", name, column->name);
	}
}

static void print_rows(struct summing *summing)
{
	const struct scan_needs *needs = summing->scope->needs;
	bool ends = summing->table == TABLE_SAMPLES && needs->stackless;
	struct buffer *sql = &summing->rows;

	buffer_print(sql, "(part = '%s'%s%s)",
		     ends ? "ends" : fleet_row_tables[summing->table].name,
		     summing->by_program ? " AND program IN programs" : "",
		     summing->subtracts ? " OR part = 'ends'" : "");
	/* A timeline has no place for what arrived since the survey. */
	if ((needs->keys & KEY_BIT(KEY_TIME)) && needs->steps.length > 0)
		buffer_print(sql,
			     " AND toUInt32(period) >= %" PRId64 " AND toUInt32(period) < %" PRId64,
			     needs->steps.start / USEC_PER_SEC,
			     steps_time(&needs->steps, needs->steps.count) / USEC_PER_SEC);
}

static void print_elements(struct summing *summing)
{
	static const char *const in_code[N_TABLES] = {
		[TABLE_SAMPLES] = "e_stack IN code",
		[TABLE_EDGES] = "e_source IN code OR e_target IN code",
		[TABLE_RANGES] = "e_first IN code OR e_last IN code",
		[TABLE_ACCESSES] = "e_frame IN code",
		[TABLE_INSTRUCTIONS] = "e_frame IN code",
		[TABLE_ADDRESSES] = "e_frame IN code",
	};
	struct buffer *sql = &summing->elements;

	buffer_print(sql, "(%s", in_code[summing->table]);
	if (!summing->by_program)
		buffer_print(sql, " OR e_type IN (%d, %d, %d)", BRANCH_UNKNOWN,
			     BRANCH_INDIRECT_JUMP, BRANCH_INDIRECT_CALL);
	buffer_print(sql, ")");
}

/* The table's index can then pass over the rows of all others. */
static int find_programs(struct summing *summing, struct error *err)
{
	char rows[96];
	struct scope_query query = {
		.columns = "DISTINCT program",
		.joined = "",
		.rows = rows,
		.rest = "",
		.with_copies = true,
		.code = &summing->scope->code->objects,
	};

	snprintf(rows, sizeof(rows),
		 "part = '%s' AND arrayExists(object -> object IN code, objects)",
		 fleet_row_tables[summing->table].name);
	return scope_select(summing->scope, &query, read_id, &summing->programs, err);
}

/* ---- Its rows ---- */

static struct summed_key read_block(const struct summing *summing, struct cursor *row)
{
	const struct scope *scope = summing->scope;
	struct summed_key key = { .time = scope->range, .host = scope->first[KIND_HOST] };

	if (summing->by_block) {
		int64_t start = (int64_t)cursor_u64(row), end = (int64_t)cursor_u64(row);

		key.time.start = MAX(start, scope->range.start - USEC_PER_DAY);
		key.time.end = MIN(end, scope->range.end + USEC_PER_DAY);
	} else if (summing->slice > 0) {
		uint64_t second = (uint64_t)cursor_u32(row) * summing->slice;

		key.time.start = (int64_t)MIN(second, UINT32_MAX) * USEC_PER_SEC;
		key.time.end = key.time.start + summing->slice * USEC_PER_SEC;
	}
	if (summing->by_host)
		key.host = names_refer(scope->names, KIND_HOST, cursor_u64(row));
	return key;
}

static void read_record(const struct summing *summing, struct cursor *row, union any_record *record)
{
	const struct fleet_table *table = &fleet_row_tables[summing->table];
	struct row_context *context = &record->sample.context;
	struct names *names = summing->scope->names;

	memset(record, 0, sizeof(*record));
	context->event = names_refer(names, KIND_EVENT, cursor_u64(row));
	context->task = summing->by_task ? names_refer(names, KIND_TASK, cursor_u64(row))
					 : summing->scope->first[KIND_TASK];
	context->cpu = ID_UNKNOWN;
	for (size_t i = 0; i < table->n_columns; i++) {
		const struct fleet_column *column = &table->columns[i];
		uint64_t value = 0;

		if (is_fetched(summing, column))
			cursor_read(row, &value, column->width);
		if (column->field.kind == KIND_STACK && !summing->sums->has_tickets && value != 0)
			value = code_neighbourhood(summing->scope->code, names, value);
		else if (column->field.kind != KIND_NUMBER)
			value = names_refer(names, column->field.kind, value);
		column_set(&column->field, record, value);
	}
}

/* Rows come in any order, so a remainder may pass below zero on its way. */
static bool add_to_remainder(struct summing *summing, struct summed_key block,
			     const struct sample_row *row)
{
	struct remainder key = { block, { .context = row->context, .end = row->end } };
	struct remainder *remainder = hashmap_ensure(&summing->remainders, &key, NULL);
	uint64_t sign = row->stack == 0 ? 1 : UINT64_MAX;

	if (!remainder)
		return false;
	remainder->row.count += sign * row->count;
	remainder->row.weight += sign * row->weight;
	remainder->row.cpu_nsec += sign * row->cpu_nsec;
	return true;
}

static int add_record(struct summing *summing, struct summed_key block, const void *record,
		      struct error *err)
{
	void *room = sums_add_row(summing->sums, block, summing->table);

	if (!room)
		return error_set(
			err, -ENOMEM,
			"The selection holds too much; narrow it with --since, --host or --binary");
	memcpy(room, record, table_layouts[summing->table].size);
	return 0;
}

static int read_row(void *userdata, struct cursor *row, struct error *err)
{
	struct summing *summing = userdata;
	struct summed_key block = read_block(summing, row);
	union any_record record;

	read_record(summing, row, &record);
	if (summing->subtracts && !add_to_remainder(summing, block, &record.sample))
		return error_oom(err);
	if (summing->subtracts && record.sample.stack == 0)
		return 0;
	return add_record(summing, block, &record, err);
}

static int add_remainders(struct summing *summing, struct error *err)
{
	HASHMAP_FOREACH(const struct remainder, remainder, &summing->remainders) {
		if (remainder->row.count > INT64_MAX)
			return error_set(
				err, -EBADMSG,
				"A block in the fleet has only partly arrived; try again after its host's next push");
		if (remainder->row.count > 0 &&
		    add_record(summing, remainder->block, &remainder->row, err) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int run_statement(struct summing *summing, struct error *err)
{
	const struct code *code = summing->scope->code;

	summing->slice = choose_slice(summing) / USEC_PER_SEC;
	print_context(summing);
	print_columns(summing);
	print_rows(summing);

	struct scope_query query = {
		.columns = buffer_text(&summing->columns),
		.joined = buffer_text(&summing->joined),
		.rows = buffer_text(&summing->rows),
		.rest = buffer_text(&summing->keys),
		.programs = summing->by_program ? &summing->programs : NULL,
	};

	if (summing->by_code) {
		print_elements(summing);
		query.elements = buffer_text(&summing->elements);
		query.code = summing->subtracts ? &code->stacks : &code->frames;
	}
	return scope_select(summing->scope, &query, read_row, summing, err);
}

int sums_fetch(struct sums *sums, struct scope *scope, enum table table, struct error *err)
{
	const struct scan_needs *needs = scope->needs;
	bool by_code =
		scope_filters(scope, KIND_FRAME) && (table != TABLE_ADDRESSES || needs->by_binary);
	CLEANUP(summing_deinit)
	struct summing summing = {
		.sums = sums,
		.scope = scope,
		.table = table,
		.by_block = needs->each_block,
		.by_host = needs->keys & HOST_KEYS,
		.by_task = needs->keys & TASK_KEYS,
		.by_code = by_code,
		.by_program = by_code && (table != TABLE_EDGES || !needs->all_targets),
		.subtracts = by_code && table == TABLE_SAMPLES,
		.remainders = hashmap_make(offsetof(struct remainder, row.count),
					   sizeof(struct remainder), BLOCK_ROWS_MAX),
	};
	int r = summing.by_program ? find_programs(&summing, err) : 0;

	if (r >= 0 && summing.subtracts)
		r = code_find_stacks(scope->code, scope->names, needs->neighbours_only, err);
	if (r < 0 || (summing.by_program && summing.programs.size == 0 && !summing.subtracts))
		return r;
	if (table == TABLE_SAMPLES)
		sums->has_tickets = !summing.subtracts || !needs->neighbours_only;
	return run_statement(&summing, err) ?: add_remainders(&summing, err);
}
