/* pmuctl memory: where accesses were served from and how long they took; slow ops and fetches. */
#include "cachelines.h"
#include "query/instructions.h"

#define TABLES (TABLE_BIT(TABLE_ACCESSES) | TABLE_BIT(TABLE_INSTRUCTIONS))

/* Follows the bits of enum memory_key. */
#define BY_CACHE_LINE (MEMORY_BY_VARIABLE << 1)
#define BY_ANY_DATA (MEMORY_BY_DATA | MEMORY_BY_VARIABLE)

enum section {
	SECTION_ACCESSES,
	SECTION_OPS,
	SECTION_FETCHES,
};

struct answer {
	struct sections sections;
	struct memory_question question;
	struct memory_report accesses;
	struct memory_report levels; /* only for the overview */
	struct instruction_report ops;
	struct instruction_report fetches;
};

static void answer_deinit(struct answer *answer)
{
	memory_report_deinit(&answer->accesses);
	memory_report_deinit(&answer->levels);
	instruction_report_deinit(&answer->ops);
	instruction_report_deinit(&answer->fetches);
	sections_deinit(&answer->sections);
}

/* ---- JSON ---- */

static void set_group(const struct answer *answer, json_object *row,
		      const struct access_group *group)
{
	const struct memory_source *source = &group->key.source;
	unsigned keys = answer->question.keys;

	json_set_site(&answer->sections, row, &group->key.site);
	if (keys & BY_ANY_DATA)
		json_set_data(&answer->sections, row, group->key.data);
	if (keys & MEMORY_BY_LEVEL) {
		json_set_text(row, "level", memory_level_name(source->level));
		json_set_bool(row, "hit", source->hit);
	}
	if (keys & MEMORY_BY_TLB)
		json_set_text(row, "tlb", memory_tlb_name(source->tlb));
	if (keys & MEMORY_BY_SNOOP)
		json_set_text(row, "snoop", memory_snoop_name(source->snoop));
	if (keys & MEMORY_BY_DISTANCE)
		json_set_text(row, "distance", memory_distance_name(source->distance));
	json_set_text(row, "op", memory_op_name(source->op));
	json_set_count(row, "samples", group->samples);
	json_set_count(row, "imprecise", group->imprecise);
	json_set_latency(row, &group->latency);
}

static void set_op(json_object *object, const struct instruction_sums *sums)
{
	json_set_count(object, "samples", sums->count);
	json_set_count(object, "imprecise", sums->imprecise);
	json_set_count(object, "latency_sum", sums->latency);
}

static void set_fetch(json_object *object, const struct instruction_sums *sums)
{
	json_set_count(object, "samples", sums->count);
	json_set_count(object, "latency_sum", sums->latency);
	json_set_count(object, "icache_misses", sums->cache_misses);
	json_set_real(object, "icache_miss_rate",
		      (double)sums->cache_misses / (double)sums->cache_judged);
	json_set_count(object, "l2_misses", sums->l2_misses);
	json_set_count(object, "l3_misses", sums->l3_misses);
	json_set_count(object, "op_cache_misses", sums->op_cache_misses);
	json_set_count(object, "itlb_l1_misses", sums->tlb_l1_misses);
	json_set_count(object, "itlb_l2_misses", sums->tlb_l2_misses);
}

static void set_instructions(const struct sections *sections, json_object *rows,
			     const char *total_key, const struct instruction_report *report,
			     void (*set)(json_object *, const struct instruction_sums *))
{
	for (size_t i = 0; i < MIN(report->n_sites, sections->limit); i++) {
		json_object *row = json_append_object(rows);

		json_set_site(sections, row, &report->sites[i].key);
		set(row, &report->sites[i].sums);
	}
	set(json_set_object(sections->out->json, total_key), &report->total);
}

static void set_answer(const struct answer *answer)
{
	const struct sections *sections = &answer->sections;
	const struct memory_report *report = &answer->accesses;
	json_object *rows;

	json_set_access_totals(sections, &report->total);
	if (section_shown(sections, SECTION_ACCESSES)) {
		rows = section_array(sections, "rows", "row_count", report->n_groups);
		for (size_t i = 0; i < MIN(report->n_groups, sections->limit); i++)
			set_group(answer, json_append_object(rows), &report->groups[i]);
	}
	if (section_shown(sections, SECTION_OPS)) {
		rows = section_array(sections, "ops", "op_count", answer->ops.n_sites);
		set_instructions(sections, rows, "op_total", &answer->ops, set_op);
	}
	if (section_shown(sections, SECTION_FETCHES)) {
		rows = section_array(sections, "fetches", "fetch_count", answer->fetches.n_sites);
		set_instructions(sections, rows, "fetch_total", &answer->fetches, set_fetch);
	}
}

/* ---- Text ---- */

static const char *level_label(struct output *out, unsigned level, bool hit)
{
	if (hit || level == LEVEL_UNKNOWN)
		return memory_level_name(level);
	return output_format(out, "%s miss", memory_level_name(level));
}

static const char *percentile(struct output *out, const struct latency *latency, uint64_t cycles)
{
	return latency->timed > 0 ? output_format(out, "%s", format_count(cycles).text) : "-";
}

static void add_access_columns(struct text_table *table, const struct memory_question *question,
			       bool timed)
{
	unsigned keys = question->keys;

	table_site_columns(table, &question->by);
	if (keys & BY_ANY_DATA)
		table_column(table, COLUMN_NAME, keys & MEMORY_BY_DATA ? "data" : "variable");
	if (keys & MEMORY_BY_LEVEL)
		table_column(table, COLUMN_WORD, "level");
	if (keys & MEMORY_BY_TLB)
		table_column(table, COLUMN_WORD, "tlb");
	if (keys & MEMORY_BY_SNOOP)
		table_column(table, COLUMN_WORD, "snoop");
	if (keys & MEMORY_BY_DISTANCE)
		table_column(table, COLUMN_WORD, "distance");
	table_column(table, COLUMN_WORD, "op");
	table_column(table, COLUMN_NUMBER, "samples");
	if (timed) {
		table_column(table, COLUMN_NUMBER, "latency");
		table_column(table, COLUMN_NUMBER, "p50");
		table_column(table, COLUMN_NUMBER, "p99");
	}
	if (!(keys & ~BY_ANY_DATA))
		table_column(table, COLUMN_WORD, "mainly");
}

static void add_access_cells(struct text_table *table, const struct query *query,
			     const struct memory_question *question,
			     const struct access_group *group, uint64_t all_latency)
{
	const struct memory_source *source = &group->key.source;
	const struct level_part_key *most = &group->main_level.key;
	const struct latency *latency = &group->latency;
	unsigned keys = question->keys;

	table_site_cells(table, query, &question->by, &group->key.site);
	if (keys & BY_ANY_DATA)
		table_cell(table, data_label(table->out, query, group->key.data));
	if (keys & MEMORY_BY_LEVEL)
		table_cell(table, level_label(table->out, source->level, source->hit));
	if (keys & MEMORY_BY_TLB)
		table_cell(table, memory_tlb_name(source->tlb));
	if (keys & MEMORY_BY_SNOOP)
		table_cell(table, memory_snoop_name(source->snoop));
	if (keys & MEMORY_BY_DISTANCE)
		table_cell(table, memory_distance_name(source->distance));
	table_cell(table, memory_op_name(source->op));
	table_cell(table, format_count(group->samples).text);
	if (all_latency > 0) {
		table_cell(table, format_share((double)latency->sum,
					       latency->timed > 0 ? (double)all_latency : 0)
					  .text);
		table_cell(table, percentile(table->out, latency, latency->p50));
		table_cell(table, percentile(table->out, latency, latency->p99));
	}
	if (!(keys & ~BY_ANY_DATA))
		table_cell(table, level_label(table->out, most->level, most->hit));
}

static void print_groups(const struct sections *sections, const struct memory_question *question,
			 const struct memory_report *report)
{
	CLEANUP(table_deinit) struct text_table table = { .out = sections->out };

	add_access_columns(&table, question, report->total.latency > 0);
	for (size_t i = 0; i < MIN(report->n_groups, sections->limit); i++)
		add_access_cells(&table, sections->query, question, &report->groups[i],
				 report->total.latency);
	section_end(sections, &table, report->n_groups);
}

static void print_accesses(struct answer *answer)
{
	struct sections *sections = &answer->sections;
	struct output *out = sections->out;
	const struct access_totals *total = &answer->accesses.total;

	if (!section_begin(sections, answer->accesses.n_groups, "Accesses",
			   output_format(out, "%s, %s, %s",
					 format_amount(out, total->loads, "load", "loads"),
					 format_amount(out, total->stores, "store", "stores"),
					 total->latency > 0 ? format_amount(out, total->latency,
									    "cycle of latency",
									    "cycles of latency")
							    : "latency unknown")))
		return;
	print_groups(sections, &answer->question, &answer->accesses);
	if (answer->levels.n_groups > 0) {
		output_newline(out);
		print_groups(sections, &(struct memory_question){ .keys = MEMORY_BY_LEVEL },
			     &answer->levels);
	}
	section_note_imprecise(sections, total->imprecise);
}

static void print_ops(struct answer *answer)
{
	struct sections *sections = &answer->sections;
	CLEANUP(table_deinit) struct text_table table = { .out = sections->out };
	const struct instruction_report *report = &answer->ops;
	const struct instruction_sums *total = &report->total;

	if (!section_begin(sections, report->n_sites, "Ops tagged by IBS",
			   output_format(table.out, "%s, %s cycles from tagging to retirement",
					 format_count(total->count).text,
					 format_mean(total->latency, total->count).text)))
		return;
	table_site_columns(&table, &sections->by);
	table_column(&table, COLUMN_NUMBER, "samples");
	table_column(&table, COLUMN_NUMBER, "latency");
	table_column(&table, COLUMN_NUMBER, "cycles");
	for (size_t i = 0; i < MIN(report->n_sites, sections->limit); i++) {
		const struct instruction_sums *sums = &report->sites[i].sums;

		table_site_cells(&table, sections->query, &sections->by, &report->sites[i].key);
		table_cell(&table, format_count(sums->count).text);
		table_cell(&table,
			   format_share((double)sums->latency, (double)total->latency).text);
		table_cell(&table, format_mean(sums->latency, sums->count).text);
	}
	section_end(sections, &table, report->n_sites);
	section_note_imprecise(sections, total->imprecise);
}

static void print_fetches(struct answer *answer)
{
	static const char *const headings[] = {
		"samples", "cycles", "L1I", "L2", "ITLB1", "ITLB2"
	};
	struct sections *sections = &answer->sections;
	CLEANUP(table_deinit) struct text_table table = { .out = sections->out };
	const struct instruction_report *report = &answer->fetches;
	const struct instruction_sums *total = &report->total;

	if (!section_begin(sections, report->n_sites, "Fetches tagged by IBS",
			   output_format(table.out, "%s, %s cycles each; the share that missed",
					 format_count(total->count).text,
					 format_mean(total->latency, total->count).text)))
		return;
	table_site_columns(&table, &sections->by);
	for (size_t i = 0; i < ARRAY_SIZE(headings); i++)
		table_column(&table, COLUMN_NUMBER, headings[i]);
	for (size_t i = 0; i < MIN(report->n_sites, sections->limit); i++) {
		const struct instruction_sums *sums = &report->sites[i].sums;
		double count = (double)sums->count;

		table_site_cells(&table, sections->query, &sections->by, &report->sites[i].key);
		table_cell(&table, format_count(sums->count).text);
		table_cell(&table, format_mean(sums->latency, sums->count).text);
		table_cell(
			&table,
			format_share((double)sums->cache_misses, (double)sums->cache_judged).text);
		table_cell(&table, format_share((double)sums->l2_misses, count).text);
		table_cell(&table, format_share((double)sums->tlb_l1_misses, count).text);
		table_cell(&table, format_share((double)sums->tlb_l2_misses, count).text);
	}
	section_end(sections, &table, report->n_sites);
	if (total->cache_judged < total->count)
		section_note(sections, "L1I misses are unknown on early Zen 3 (erratum 1238).");
}

/* ---- The verb ---- */

static int read_levels(const struct invocation *call, uint32_t *ret, struct error *err)
{
	const char *names[LEVEL_UNCACHED + 2] = { 0 };

	for (unsigned level = 0; level <= LEVEL_UNCACHED; level++)
		names[level] = memory_level_name(level);
	return option_choices(call, "level", names, ret, err);
}

static int read_options(struct answer *answer, struct invocation *call, struct error *err)
{
	static const char *const keys[] = {
		KEY_ADDRESS_NAME, "level",    "tlb",       "snoop", "distance",
		"data",           "variable", "cacheline", NULL,
	};
	static const char *const names[] = { "accesses", "ops", "fetches", NULL };
	struct sections *sections = &answer->sections;
	struct memory_question *question = &answer->question;
	int r = sections_read_options(sections, call, keys, names, &question->keys, err);

	if (r >= 0)
		r = read_levels(call, &question->levels, err);
	if (r < 0)
		return r;
	question->by = sections->by;
	if ((question->keys & BY_CACHE_LINE) &&
	    (question->keys != BY_CACHE_LINE || question->by.grain != GRAIN_NONE ||
	     question->by.context.count > 0))
		return error_set(err, -EINVAL,
				 "--by cacheline takes no other key, as a line is judged by all "
				 "its users; select with --unit, --pid and so on instead");
	if (question->keys & BY_CACHE_LINE)
		call->selection.grouped |= KEY_BIT(KEY_TID);
	if (question->keys == 0 && question->levels == 0)
		return 0;
	if (!section_shown(sections, SECTION_ACCESSES))
		return error_set(err, -EINVAL,
				 "--show %s has no levels or data; leave out --level, and group by "
				 "symbol, address or a selection flag",
				 option_value(call, "show"));
	sections->shown = 1U << SECTION_ACCESSES;
	return 0;
}

static int gather_instructions(struct answer *answer, enum section section, struct error *err)
{
	struct sections *sections = &answer->sections;
	bool ops = section == SECTION_OPS;
	struct instruction_report *report = ops ? &answer->ops : &answer->fetches;
	struct instruction_question question = {
		.by = sections->by,
		.trait = ops ? INSTRUCTION_OP : INSTRUCTION_FETCH,
		.order = INSTRUCTIONS_BY_LATENCY,
	};
	int r;

	if (!section_shown(sections, section))
		return 0;
	sections->query->saw_rows = false;
	r = query_instructions(sections->query, &question, report, err);
	if (r < 0 || report->n_sites > 0 || section_shown(sections, SECTION_ACCESSES))
		return r;
	return sections_warn_empty(sections, STREAM_MEMORY,
				   ops ? "ops tagged by IBS" : "fetches tagged by IBS", err);
}

static int gather(struct answer *answer, struct error *err)
{
	struct sections *sections = &answer->sections;
	struct memory_question by_level = { .keys = MEMORY_BY_LEVEL };
	int r = query_memory(sections->query, &answer->question, &answer->accesses, err);

	if (r >= 0 && answer->accesses.n_groups == 0 && section_shown(sections, SECTION_ACCESSES))
		r = warn_of_no_accesses(sections, &answer->accesses.total, err);
	if (r >= 0 && sections->overview && answer->question.levels == 0 &&
	    sections->out->json_mode == JSON_OFF)
		r = query_memory(sections->query, &by_level, &answer->levels, err);
	if (r >= 0)
		r = gather_instructions(answer, SECTION_OPS, err);
	return r < 0 ? r : gather_instructions(answer, SECTION_FETCHES, err);
}

static int run_memory(struct invocation *call, struct error *err)
{
	CLEANUP(answer_deinit) struct answer answer = { 0 };
	int r = read_options(&answer, call, err);

	if (r >= 0)
		r = sections_open(&answer.sections, TABLES, err);
	if (r >= 0 && answer.question.keys == BY_CACHE_LINE)
		return answer_cache_lines(&answer.sections, answer.question.levels, err);
	if (r >= 0)
		r = gather(&answer, err);
	if (r < 0)
		return r;
	query_drop_rowless_events(answer.sections.query);
	tell_of_missing(answer.sections.out, answer.sections.query);
	if (call->out->json_mode != JSON_OFF) {
		set_answer(&answer);
		return 0;
	}
	if (section_shown(&answer.sections, SECTION_ACCESSES))
		print_accesses(&answer);
	print_ops(&answer);
	print_fetches(&answer);
	return 0;
}

const struct verb verb_memory = {
	.name = "memory",
	.summary = "Show where loads were served from, and contended cache lines",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "by", 0, "KEY[,KEY]",
			  "Group by symbol, address, level, data, cacheline..." },
			{ "level", 0, "LEVEL", "Only accesses served from there, such as RAM" },
			{ "show", 0, "SECTION", "Only accesses, ops or fetches" },
			{ "limit", 'n', "N", "Show this many rows; 0 for all" },
			{ 0 },
		},
	.run = run_memory,
};

/* ---- The panel ---- */

/* The instruction that waited longest for that level, and for what. */
static const struct access_group *worst_site(const struct memory_report *sites,
					     const struct access_group *level)
{
	const struct access_group *site = sites->groups;

	while (memcmp(&site->key.source, &level->key.source, sizeof(site->key.source)) != 0)
		site++;
	return site;
}

static void fill_panel(struct text_table *table, const struct query *query,
		       const struct answer *answer, size_t limit)
{
	const struct memory_report *levels = &answer->levels;
	uint64_t latency = 0;

	for (size_t i = 0; i < levels->n_groups; i++)
		if (levels->groups[i].key.source.op == MEMORY_LOAD)
			latency = add_saturating(latency, levels->groups[i].latency.sum);
	table_column(table, COLUMN_WORD, "loads");
	table_column(table, COLUMN_NUMBER, "samples");
	table_column(table, COLUMN_NUMBER, "of latency");
	table_column(table, COLUMN_NUMBER, "p50");
	table_column(table, COLUMN_NAME, "worst site");
	table_column(table, COLUMN_NAME, "data");
	for (size_t i = 0; i < levels->n_groups && limit > 0; i++) {
		const struct access_group *level = &levels->groups[i];
		const struct access_key *site = &worst_site(&answer->accesses, level)->key;

		if (level->key.source.op != MEMORY_LOAD)
			continue;
		limit--;
		table_cell(table, level_label(table->out, site->source.level, site->source.hit));
		table_cell(table, format_count(level->samples).text);
		table_cell(table, format_share((double)level->latency.sum,
					       level->latency.timed > 0 ? (double)latency : 0)
					  .text);
		table_cell(table, percentile(table->out, &level->latency, level->latency.p50));
		table_cell(table, place_label(table->out, query, site->site.frame));
		table_cell(table,
			   site->data != 0 ? data_label(table->out, query, site->data) : "-");
	}
}

static void print_contention(struct output *out, const struct query *query,
			     const struct line_report *lines)
{
	for (size_t i = 0; i < lines->n_lines; i++) {
		const struct cache_line *line = &lines->lines[i];

		if (line->sharing == SHARING_UNKNOWN)
			continue;
		output_paragraph(out, STYLE_BAD, 2,
				 output_format(out,
					       "%s sharing at %s: see pmuctl memory --by cacheline",
					       line->sharing == SHARING_TRUE ? "True" : "False",
					       data_label(out, query, line->accesses[0].key.data)));
		return;
	}
}

int memory_print_panel(struct output *out, struct query *query, size_t limit, struct error *err)
{
	static const struct memory_question by_level = { .keys = MEMORY_BY_LEVEL };
	static const struct memory_question by_site = {
		.by.grain = GRAIN_ADDRESS,
		.keys = MEMORY_BY_LEVEL | MEMORY_BY_VARIABLE,
	};
	CLEANUP(table_deinit) struct text_table table = { .out = out };
	CLEANUP(answer_deinit) struct answer answer = { 0 };
	CLEANUP(line_report_deinit) struct line_report lines = { 0 };
	int r = query_memory(query, &by_level, &answer.levels, err);

	if (r < 0 || answer.levels.n_groups == 0)
		return r;
	r = query_memory(query, &by_site, &answer.accesses, err);
	if (r >= 0)
		r = query_cache_lines(query, 0, &lines, err);
	if (r < 0)
		return r;
	fill_panel(&table, query, &answer, limit);
	table_print_panels(&table, 1);
	print_contention(out, query, &lines);
	return 0;
}
