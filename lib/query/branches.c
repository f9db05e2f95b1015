#include "query/branches.h"

struct branch_scan {
	struct query *query;
	const struct branch_question *question;
	struct branch_report *report;
	struct site_keys by_address;
	struct hashmap edges;
	struct hashmap targets; /* of struct edge */
	struct hashmap blocks;
};

static void branch_scan_deinit(struct branch_scan *scan)
{
	hashmap_deinit(&scan->edges);
	hashmap_deinit(&scan->targets);
	hashmap_deinit(&scan->blocks);
}

void branch_report_deinit(struct branch_report *report)
{
	free(report->edges);
	free(report->indirect);
	free(report->targets);
	free(report->blocks);
}

uint64_t branch_measure(const struct branch_sums *sums, enum branch_order order)
{
	if (order == BRANCHES_BY_COUNT)
		return sums->count;
	return order == BRANCHES_BY_CYCLES ? sums->cycles : sums->mispredicted;
}

/* ---- Counting ---- */

static bool either_end_matches(struct query *query, uint32_t a, uint32_t b)
{
	return (query_match_frame(query, a) | query_match_frame(query, b)) & MATCH_ALL;
}

/* A branch has one type, so a record that lacks it does not contradict one that has it. */
static uint32_t merge_types(uint32_t a, uint32_t b)
{
	if (a == BRANCH_UNKNOWN || b == BRANCH_UNKNOWN)
		return a == BRANCH_UNKNOWN ? b : a;
	return a == b ? a : BRANCH_MIXED;
}

static struct branch_sums sums_of(const struct edge_row *row)
{
	return (struct branch_sums){
		.count = row->count,
		.mispredicted = row->mispredicted,
		.judged = add_saturating(row->mispredicted, row->predicted),
		.cycles = row->cycles,
		.timed = row->timed,
	};
}

static struct edge *count_edge(struct query *query, struct hashmap *edges,
			       const struct site_keys *by, bool by_type, const struct edge_row *row)
{
	struct branch_sums sums = sums_of(row);
	struct edge_key key = {
		.from = query_site(query, by, &row->context, row->from),
		.to = query_place(query, by->grain, row->to),
		.type = by_type ? row->type : 0,
	};
	bool added;
	struct edge *edge = hashmap_ensure(edges, &key, &added);

	if (!edge)
		return NULL;
	if (added || by->grain == GRAIN_ADDRESS)
		edge->type = merge_types(edge->type, row->type);
	else if (edge->type != row->type)
		edge->type = BRANCH_MIXED;
	sums_add(&edge->sums, &sums, sizeof(sums));
	return edge;
}

static bool may_be_indirect(const struct dictionary *dictionary, const struct edge_row *row)
{
	const struct frame *from = dictionary_frame(dictionary, row->from);
	const struct frame *to = dictionary_frame(dictionary, row->to);

	if (row->type != BRANCH_UNKNOWN)
		return row->type == BRANCH_INDIRECT_CALL || row->type == BRANCH_INDIRECT_JUMP;
	/* An interrupt gives any instruction a second target, and so does a hidden address. */
	return from->object != 0 && to->object != 0 &&
	       (from->kind == FRAME_KERNEL) == (to->kind == FRAME_KERNEL);
}

static int visit_edge(struct branch_scan *scan, const struct edge_row *row)
{
	const struct branch_question *question = scan->question;
	struct query *query = scan->query;

	if (!query_selects(query, &row->context))
		return 0;

	bool selected = either_end_matches(query, row->from, row->to);
	struct branch_sums sums = sums_of(row);

	if (question->wants_indirect && may_be_indirect(query->segment.dictionary, row)) {
		struct edge *target =
			count_edge(query, &scan->targets, &scan->by_address, false, row);

		if (!target)
			return -ENOMEM;
		target->selected |= selected;
	}
	if (!selected)
		return 0;
	sums_add(&scan->report->total, &sums, sizeof(sums));
	return count_edge(query, &scan->edges, &question->by, question->by_type, row) ? 0 : -ENOMEM;
}

static int visit_range(struct branch_scan *scan, const struct range_row *row)
{
	struct query *query = scan->query;

	if (!query_selects(query, &row->context) ||
	    !either_end_matches(query, row->first, row->last))
		return 0;

	const struct event *event = dictionary_event(query->segment.dictionary, row->context.event);
	struct branch_sums sums = { .count = row->count,
				    .cycles = row->cycles,
				    .timed = row->timed };
	struct code_block_key key = {
		.first = query_site(query, &scan->by_address, &row->context, row->first),
		.last = query_place(query, GRAIN_ADDRESS, row->last),
		.counter_names = query_keep(query, KIND_STRING, event->branch_counters),
	};
	struct code_block *block = hashmap_ensure(&scan->blocks, &key, NULL);

	if (!block)
		return -ENOMEM;
	sums_add(&scan->report->block_total, &sums, sizeof(sums));
	sums_add(&block->sums, &sums, sizeof(sums));
	sums_add(block->counters.counts, row->counters, sizeof(row->counters));
	sums_add(block->counters.saturated, row->saturated, sizeof(row->saturated));
	return 0;
}

static int visit_block(void *userdata, const struct block *block, struct error *err)
{
	struct branch_scan *scan = userdata;

	HASHMAP_FOREACH(const struct edge_row, row, &block->tables[TABLE_EDGES])
		if (visit_edge(scan, row) < 0)
			return error_oom(err);
	if (!scan->question->wants_blocks)
		return 0;
	HASHMAP_FOREACH(const struct range_row, row, &block->tables[TABLE_RANGES])
		if (visit_range(scan, row) < 0)
			return error_oom(err);
	return 0;
}

/* ---- Ranking ---- */

static int compare_ranks(const struct branch_scan *scan, const struct site *a,
			 const struct branch_sums *a_sums, const struct site *b,
			 const struct branch_sums *b_sums)
{
	enum branch_order order = scan->question->order;

	return compare_site_times(&scan->by_address, a, b)
		       ?: COMPARE(branch_measure(b_sums, order), branch_measure(a_sums, order))
		       ?: COMPARE(b_sums->count, a_sums->count)
		       ?: query_compare_sites(scan->query, &scan->by_address, a, b);
}

static int compare_edges(const void *left, const void *right, void *userdata)
{
	const struct branch_scan *scan = userdata;
	const struct edge *a = left, *b = right;

	return compare_ranks(scan, &a->key.from, &a->sums, &b->key.from, &b->sums)
		       ?: query_compare_functions(scan->query, a->key.to, b->key.to)
		       ?: COMPARE(a->key.type, b->key.type);
}

/* Brings each branch's targets together. */
static int compare_targets(const void *left, const void *right, void *userdata)
{
	const struct branch_scan *scan = userdata;
	const struct edge *a = left, *b = right;

	return memcmp(&a->key.from, &b->key.from, sizeof(a->key.from))
		       ?: COMPARE(b->sums.count, a->sums.count)
		       ?: query_compare_functions(scan->query, a->key.to, b->key.to);
}

static int compare_indirect(const void *left, const void *right, void *userdata)
{
	const struct indirect_branch *a = left, *b = right;

	return compare_ranks(userdata, &a->from, &a->sums, &b->from, &b->sums);
}

static int compare_blocks(const void *left, const void *right, void *userdata)
{
	const struct branch_scan *scan = userdata;
	const struct code_block *a = left, *b = right;

	return compare_ranks(scan, &a->key.first, &a->sums, &b->key.first, &b->sums)
		       ?: query_compare_functions(scan->query, a->key.last, b->key.last);
}

static int gather_indirect(struct branch_scan *scan)
{
	struct branch_report *report = scan->report;

	report->targets = sorted_entries(&scan->targets, compare_targets, scan);
	report->indirect = calloc(scan->targets.count + 1, sizeof(*report->indirect));
	if (!report->targets || !report->indirect)
		return -ENOMEM;

	const struct edge *next = report->targets, *end = next + scan->targets.count;

	while (next < end) {
		struct indirect_branch branch = { .from = next->key.from, .targets = next };
		bool selected = false;

		for (;
		     next < end && memcmp(&next->key.from, &branch.from, sizeof(branch.from)) == 0;
		     next++) {
			branch.type = merge_types(branch.type, next->type);
			branch.n_targets++;
			sums_add(&branch.sums, &next->sums, sizeof(branch.sums));
			selected |= next->selected;
		}
		if (selected && (branch.type != BRANCH_UNKNOWN || branch.n_targets > 1))
			report->indirect[report->n_indirect++] = branch;
	}
	qsort_r(report->indirect, report->n_indirect, sizeof(*report->indirect), compare_indirect,
		scan);
	return 0;
}

int query_branches(struct query *query, const struct branch_question *question,
		   struct branch_report *report, struct error *err)
{
	CLEANUP(branch_scan_deinit)
	struct branch_scan scan = {
		.query = query,
		.question = question,
		.report = report,
		.by_address = { question->by.context, GRAIN_ADDRESS },
		.edges = MAP_OF(struct edge),
		.targets = MAP_OF(struct edge),
		.blocks = MAP_OF(struct code_block),
	};

	query->needs.all_targets = question->wants_indirect;

	int r = query_scan(query, visit_block, &scan, err);

	if (r < 0)
		return r;
	report->edges = sorted_entries(&scan.edges, compare_edges, &scan);
	report->n_edges = scan.edges.count;
	report->blocks = sorted_entries(&scan.blocks, compare_blocks, &scan);
	report->n_blocks = scan.blocks.count;
	if (!report->edges || !report->blocks || gather_indirect(&scan) < 0)
		return error_oom(err);
	return 0;
}
