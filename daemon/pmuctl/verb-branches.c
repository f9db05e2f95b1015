/* pmuctl branches: hot and mispredicted branches, indirect targets, and the blocks in between. */
#include "branch-answer.h"

#define TABLES (BRANCH_TABLES | TABLE_BIT(TABLE_INSTRUCTIONS))

static void answer_deinit(struct branch_answer *answer)
{
	branch_report_deinit(&answer->stacks);
	instruction_report_deinit(&answer->outcomes);
	sections_deinit(&answer->sections);
}

/* ---- JSON ---- */

static json_object *append_site(const struct sections *sections, json_object *rows, const char *key,
				const struct site *site)
{
	json_object *row = json_append_object(rows);

	json_set_group(sections->out, row, sections->query, &sections->by.context, &site->group);
	if (key)
		json_set_place(json_set_object(row, key), sections->query, site->frame);
	return row;
}

static void set_timing(json_object *object, const struct branch_sums *sums)
{
	json_set_count(object, "cycles", sums->cycles);
	json_set_count(object, "timed", sums->timed);
	json_set_real(object, "mean_cycles", (double)sums->cycles / (double)sums->timed);
}

static void set_sums(json_object *object, const char *count_key, const struct branch_sums *sums)
{
	json_set_count(object, count_key, sums->count);
	json_set_count(object, "mispredicted", sums->mispredicted);
	json_set_count(object, "judged", sums->judged);
	json_set_real(object, "mispredict_rate", (double)sums->mispredicted / (double)sums->judged);
	set_timing(object, sums);
}

static void set_edges(const struct branch_answer *answer)
{
	const struct sections *sections = &answer->sections;
	json_object *rows = section_array(sections, "rows", "row_count", answer->stacks.n_edges);
	bool has_ends = sections->by.grain != GRAIN_NONE;

	for (size_t i = 0; i < MIN(answer->stacks.n_edges, sections->limit); i++) {
		const struct edge *edge = &answer->stacks.edges[i];
		json_object *row =
			append_site(sections, rows, has_ends ? "from" : NULL, &edge->key.from);

		if (has_ends)
			json_set_place(json_set_object(row, "to"), sections->query, edge->key.to);
		json_set_text(row, "type", edge_type_name(edge->type));
		set_sums(row, "count", &edge->sums);
	}
}

static void set_indirect(const struct branch_answer *answer)
{
	const struct sections *sections = &answer->sections;
	size_t count = answer->stacks.n_indirect;
	json_object *rows = section_array(sections, "indirect", "indirect_count", count);

	for (size_t i = 0; i < MIN(count, sections->limit); i++) {
		const struct indirect_branch *branch = &answer->stacks.indirect[i];
		json_object *row = append_site(sections, rows, "from", &branch->from), *targets;

		json_set_text(row, "type", edge_type_name(branch->type));
		set_sums(row, "count", &branch->sums);
		targets = json_set_array(row, "targets");
		for (size_t j = 0; j < branch->n_targets; j++) {
			const struct edge *edge = &branch->targets[j];
			json_object *target = json_append_object(targets);

			json_set_place(json_set_object(target, "to"), sections->query,
				       edge->key.to);
			json_set_real(target, "share",
				      (double)edge->sums.count / (double)branch->sums.count);
			set_sums(target, "count", &edge->sums);
		}
	}
}

static void set_blocks(const struct branch_answer *answer)
{
	const struct sections *sections = &answer->sections;
	size_t count = answer->stacks.n_blocks;
	json_object *rows = section_array(sections, "blocks", "block_count", count);

	for (size_t i = 0; i < MIN(count, sections->limit); i++) {
		const struct code_block *block = &answer->stacks.blocks[i];
		json_object *row = append_site(sections, rows, "first", &block->key.first), *list;
		const char *name;

		json_set_place(json_set_object(row, "last"), sections->query, block->key.last);
		json_set_count(row, "count", block->sums.count);
		set_timing(row, &block->sums);
		list = json_set_array(row, "counters");
		for (size_t j = 0; j < BRANCH_COUNTERS_MAX; j++) {
			json_object *counter;

			name = block_counter_name(sections, block, j);
			if (!name)
				break;
			counter = json_append_object(list);
			json_set_text(counter, "event", name);
			json_set_count(counter, "count", block->counters.counts[j]);
			json_set_count(counter, "saturated", block->counters.saturated[j]);
		}
	}
}

static void set_outcome(json_object *object, const struct instruction_sums *sums)
{
	json_set_count(object, "samples", sums->count);
	json_set_count(object, "taken", sums->taken);
	json_set_count(object, "not_taken", sums->count - sums->taken);
	json_set_count(object, "mispredicted", sums->mispredicted);
	json_set_count(object, "imprecise", sums->imprecise);
}

static void set_outcomes(const struct branch_answer *answer)
{
	const struct sections *sections = &answer->sections;
	const struct instruction_report *report = &answer->outcomes;
	json_object *rows = section_array(sections, "outcomes", "outcome_count", report->n_sites);

	for (size_t i = 0; i < MIN(report->n_sites, sections->limit); i++)
		set_outcome(append_site(sections, rows, "from", &report->sites[i].key),
			    &report->sites[i].sums);
	set_outcome(json_set_object(sections->out->json, "outcome_total"), &report->total);
}

static void set_answer(const struct branch_answer *answer)
{
	static void (*const setters[])(const struct branch_answer *) = {
		[SECTION_EDGES] = set_edges,
		[SECTION_INDIRECT] = set_indirect,
		[SECTION_BLOCKS] = set_blocks,
		[SECTION_OUTCOMES] = set_outcomes,
	};
	const struct sections *sections = &answer->sections;

	json_set_coverage(sections->out, sections->query);
	set_sums(sections->out->json, "branches", &answer->stacks.total);
	for (size_t i = 0; i < ARRAY_SIZE(setters); i++)
		if (section_shown(sections, i))
			setters[i](answer);
}

/* ---- The verb ---- */

static int find_outcomes(struct query *query, const struct branch_question *branches,
			 struct instruction_report *report, struct error *err)
{
	struct instruction_question question = {
		.by = { branches->by.context, GRAIN_ADDRESS },
		.trait = INSTRUCTION_BRANCH,
		.order = branches->order == BRANCHES_BY_MISPREDICTED ? INSTRUCTIONS_BY_MISPREDICTED
								     : INSTRUCTIONS_BY_COUNT,
	};

	return query_instructions(query, &question, report, err);
}

static int read_options(struct branch_answer *answer, struct invocation *call, struct error *err)
{
	static const char *const keys[] = { KEY_ADDRESS_NAME, "type", NULL };
	static const char *const names[] = { "edges", "indirect", "blocks", "outcomes", NULL };
	static const char *const orders[] = { "count", "mispredicted", "cycles", NULL };
	unsigned order = BRANCHES_BY_COUNT, by_type = 0;
	int r = sections_read_options(&answer->sections, call, keys, names, &by_type, err);

	if (r >= 0)
		r = option_choice(call, "sort", orders, &order, err);
	answer->question = (struct branch_question){
		.by = answer->sections.by,
		.by_type = by_type,
		.order = order,
		.wants_indirect = section_shown(&answer->sections, SECTION_INDIRECT),
		.wants_blocks = section_shown(&answer->sections, SECTION_BLOCKS),
	};
	return r;
}

/* Why the section that was asked for, or else the edges, cannot be shown or ranked. */
static int warn_of_stacks(const struct branch_answer *answer, struct error *err)
{
	const struct sections *sections = &answer->sections;
	const struct branch_report *report = &answer->stacks;
	enum branch_order order = answer->question.order;

	if (!section_shown(sections, SECTION_EDGES) && section_shown(sections, SECTION_OUTCOMES))
		return 0;
	if (report->n_edges == 0)
		return sections_warn_empty(sections, STREAM_BRANCHES, "branch records", err);
	if (sections->shown == 1U << SECTION_INDIRECT && report->n_indirect == 0)
		output_warn(sections->out, "No indirect branches are among those selected.");
	else if (sections->shown == 1U << SECTION_BLOCKS && report->n_blocks == 0)
		output_warn(sections->out, "No blocks: they need neighbouring records of all taken "
					   "branches, with no filter on their type.");
	else if (order == BRANCHES_BY_MISPREDICTED && report->total.judged == 0)
		output_warn(sections->out, "Sorted by count: these records do not tell which "
					   "branches were mispredicted.");
	else if (order == BRANCHES_BY_CYCLES && report->total.timed == 0)
		output_warn(sections->out, "Sorted by count: these records have no cycles.");
	return 0;
}

static int gather(struct branch_answer *answer, struct error *err)
{
	struct sections *sections = &answer->sections;
	int r = query_branches(sections->query, &answer->question, &answer->stacks, err);

	if (r >= 0)
		r = warn_of_stacks(answer, err);
	if (r < 0 || !section_shown(sections, SECTION_OUTCOMES))
		return r;
	sections->query->saw_rows = false;
	r = find_outcomes(sections->query, &answer->question, &answer->outcomes, err);
	if (r >= 0 && answer->outcomes.n_sites == 0 && !section_shown(sections, SECTION_EDGES))
		r = sections_warn_empty(sections, STREAM_MEMORY, "branches tagged by IBS", err);
	return r;
}

static int run_branches(struct invocation *call, struct error *err)
{
	CLEANUP(answer_deinit) struct branch_answer answer = { 0 };
	int r = read_options(&answer, call, err);

	if (r >= 0)
		r = sections_open(&answer.sections, TABLES, err);
	if (r >= 0)
		r = gather(&answer, err);
	if (r < 0)
		return r;
	query_drop_rowless_events(answer.sections.query);
	tell_of_missing(answer.sections.out, answer.sections.query);
	if (call->out->json_mode != JSON_OFF)
		set_answer(&answer);
	else
		branch_answer_print(&answer);
	return 0;
}

const struct verb verb_branches = {
	.name = "branches",
	.summary = "Show hot and mispredicted branches, targets and blocks",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "by", 0, "KEY[,KEY]", "Group by symbol, address, type, unit, pid..." },
			{ "sort", 0, "ORDER", "Rank by count (default), mispredicted or cycles" },
			{ "show", 0, "SECTION", "Only edges, indirect, blocks or outcomes" },
			{ "limit", 'n', "N", "Show this many rows; 0 for all" },
			{ 0 },
		},
	.run = run_branches,
};

int branches_print_panel(struct output *out, struct query *query, size_t limit, struct error *err)
{
	CLEANUP(answer_deinit)
	struct branch_answer answer = {
		.question = { .by.grain = GRAIN_ADDRESS, .order = BRANCHES_BY_MISPREDICTED },
	};
	int r = query_branches(query, &answer.question, &answer.stacks, err);

	if (r >= 0 && answer.stacks.total.judged == 0)
		r = find_outcomes(query, &answer.question, &answer.outcomes, err);
	if (r >= 0)
		branch_answer_print_panel(&answer, out, query, limit);
	return r;
}
