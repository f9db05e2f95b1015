/* pmuctl query: where the time went, by function or by any key. */
#include <math.h>

#include "base/clock.h"
#include "chart.h"
#include "follow.h"
#include "tree.h"

#define TEXT_ROWS 20
#define FACE_ROWS 5
#define SHORT_BUILD 12
#define WIDE_COLUMNS 120 /* room for whole times and paths */

/* ---- JSON ---- */

static void set_tally(json_object *object, const struct query *query, const struct tally *tally)
{
	json_set_count(object, "samples", tally->samples);
	json_set_count(object, "weight", tally->weight);
	json_set_real(object, "cpu_seconds", tally->seconds);
	json_set_real(object, "cores", tally_cores(query, tally));
}

static void set_functions(const struct report *report, json_object *rows)
{
	const struct function_list *list = &report->functions.matching;

	for (size_t i = 0; i < MIN(list->count, report->limit); i++) {
		const struct function_row *function = &list->rows[i];
		json_object *row = json_append_object(rows);
		bool timed = !isnan(function->total.seconds);

		json_set_place(row, report->query, function->function);
		json_set_count(row, "self", function->self.samples);
		json_set_count(row, "total", function->total.samples);
		json_set_count(row, "self_weight", function->self.weight);
		json_set_count(row, "total_weight", function->total.weight);
		json_set_real(row, "self_cores",
			      timed ? tally_cores(report->query, &function->self) : NAN);
		json_set_real(row, "total_cores", tally_cores(report->query, &function->total));
	}
}

static int64_t step_covered(const struct report *report, const struct group *group)
{
	const struct query *query = report->query;

	for (size_t i = 0; i < report->grouping.count; i++)
		if (report->grouping.keys[i] == KEY_TIME)
			return coverage_in_step(&query->coverage, &query->steps, group->values[i]);
	return query->coverage.covered;
}

/* Those of the row's step of time, if it has one. */
static struct losses step_losses(const struct report *report, const struct group *group)
{
	const struct query *query = report->query;

	for (size_t i = 0; i < report->grouping.count; i++)
		if (report->grouping.keys[i] == KEY_TIME)
			return coverage_losses_in_step(&query->coverage, &query->steps,
						       group->values[i]);
	return (struct losses){ 0 };
}

/* A row for one step of time is averaged over that step alone. */
static double group_cores(const struct report *report, const struct breakdown_row *row)
{
	return row->tally.seconds * USEC_PER_SEC / (double)step_covered(report, &row->key.group);
}

static void set_build(const struct report *report, json_object *row, const struct group *group)
{
	struct build_seen seen =
		build_times_find(&report->builds, report->query, &report->grouping, group);

	if (!grouping_has(&report->grouping, KEY_BINARY))
		json_set_text(row, "binary", seen.binary);
	json_set(row, "first_seen", NULL);
	json_set(row, "last_seen", NULL);
	if (!seen.binary)
		return;
	json_set_time(report->call->out, row, "first_seen", seen.time.start);
	json_set_time(report->call->out, row, "last_seen", seen.time.end);
}

static void set_groups(const struct report *report, json_object *rows)
{
	for (size_t i = 0; i < MIN(report->n_groups, report->limit); i++) {
		const struct breakdown_row *group = &report->groups[i];
		json_object *row = json_append_object(rows);

		json_set_group(report->call->out, row, report->query, &report->grouping,
			       &group->key.group);
		set_tally(row, report->query, &group->tally);
		json_set_real(row, "cores", group_cores(report, group));
		if (grouping_has(&report->grouping, KEY_TIME))
			json_set_count(row, "lost", step_losses(report, &group->key.group).lost);
		if (report->builds.query)
			set_build(report, row, &group->key.group);
	}
}

static void set_relatives(const struct report *report, const char *key,
			  const struct function_list *list)
{
	json_object *rows = json_set_array(report->call->out->json, key);

	for (size_t i = 0; i < MIN(list->count, report->limit); i++) {
		json_object *row = json_append_object(rows);

		json_set_place(row, report->query, list->rows[i].function);
		set_tally(row, report->query, &list->rows[i].total);
	}
}

static void set_timeline(const struct report *report)
{
	static const char *const counts[] = { "samples", "weight", "cpu_seconds", "cores", "lost" };
	const struct query *query = report->query;
	struct output *out = report->call->out;
	json_object *rows = json_set_array(out->json, "timeline");

	for (uint32_t i = 0; i < query->steps.count; i++) {
		const struct moment *moment = &report->timeline[i];
		json_object *row = json_append_object(rows);
		struct tally tally = moment->tally;

		if (isnan(report->sums.scope.seconds) && tally.samples == 0)
			tally.seconds = NAN;
		json_set_time(out, row, "time", steps_time(&query->steps, i));
		set_tally(row, query, &tally);
		json_set_real(row, "cores", tally.seconds / moment->covered);
		json_set_count(row, "lost", moment->losses.lost);
		for (size_t j = 0; j < ARRAY_SIZE(counts) && moment->covered == 0; j++)
			json_set(row, counts[j], NULL);
	}
}

static void set_earlier(const struct report *report)
{
	const struct sample_sums *now = &report->sums, *then = &report->earlier_sums;
	struct output *out = report->call->out;
	json_object *before;

	json_set(out->json, "before", NULL);
	if (!report->earlier)
		return;
	before = json_set_object(out->json, "before");
	json_set_time(out, before, "since", report->earlier->coverage.since);
	json_set_time(out, before, "until", report->earlier->coverage.until);
	set_tally(before, report->earlier, &then->selected);
	json_set_count(before, "self", then->self.samples);
	json_set_count(before, "self_weight", then->self.weight);
	json_set_count(before, "scope_weight", then->scope.weight);
	json_set_bool(before, "significant",
		      report_change(report, &now->selected, &then->selected).significant);
	json_set_bool(before, "self_significant",
		      report_change(report, &now->self, &then->self).significant);
}

static void set_symbol(const struct report *report)
{
	json_object *root = report->call->out->json, *rows;

	json_set_count(root, "self", report->sums.self.samples);
	json_set_count(root, "self_weight", report->sums.self.weight);
	set_relatives(report, "callers", &report->functions.callers);
	set_relatives(report, "callees", &report->functions.callees);
	rows = json_set_array(root, "runners");
	for (size_t i = 0; i < MIN(report->n_runners, report->limit); i++) {
		json_object *row = json_append_object(rows);

		json_set_text(row, "name", report->runners[i].name);
		set_tally(row, report->query, &report->runners[i].tally);
	}
	set_timeline(report);
	set_earlier(report);
}

static void set_totals(const struct report *report)
{
	const struct sample_sums *sums = &report->sums;
	const struct query *query = report->query;
	struct output *out = report->call->out;
	struct tally selected = sums->selected;

	if (selected.samples == 0 && (!sums->measure || sums->measure->totals.busy_usec == 0))
		selected.seconds = NAN;
	json_set_coverage(out, query);
	set_tally(out->json, query, &selected);
	json_set_text(out->json, "weight_unit", sums_weight_unit(sums));
	json_set_count(out->json, "pruned_weight", sums->pruned.weight);
	json_set_real(out->json, "pruned_share",
		      (double)sums->pruned.weight / (double)sums->any_frames.weight);
	json_set_count(out->json, "scope_samples", sums->scope.samples);
	json_set_count(out->json, "scope_weight", sums->scope.weight);
	json_set_real(out->json, "whole_stacks", (double)sums->whole / (double)sums->judged);
	if (report->timeline)
		json_set_real(out->json, "step", (double)query->steps.length / USEC_PER_SEC);
}

static void set_rows(const struct report *report)
{
	struct output *out = report->call->out;
	bool grouped = report->grouping.count > 0;

	json_set_count(out->json, "row_count",
		       grouped ? report->n_groups : report->functions.matching.count);
	(grouped ? set_groups : set_functions)(report, json_set_array(out->json, "rows"));
	if (selection_has(&report->call->selection, KEY_SYMBOL))
		set_symbol(report);
}

/* ---- Text ---- */

static void print_rest(const struct report *report, size_t count)
{
	struct output *out = report->call->out;

	if (out->legend && count > report->limit)
		output_line(out, STYLE_FAINT, "and %s more%s",
			    format_count(count - report->limit).text,
			    report->call->verb == &verb_query ? "; --limit 0 shows all" : "");
}

static void print_functions(const struct report *report)
{
	CLEANUP(table_deinit) struct text_table table = { .out = report->call->out };
	const struct function_list *list = &report->functions.matching;
	double whole = (double)report->sums.scope.weight;
	bool timed = !isnan(report->sums.scope.seconds), by_self = report->order == ORDER_SELF;

	table_column(&table, COLUMN_NUMBER, "self");
	table_column(&table, COLUMN_NUMBER, "total");
	if (timed)
		table_column(&table, COLUMN_NUMBER, "cores");
	table_column(&table, COLUMN_NUMBER, "samples");
	table_column(&table, COLUMN_NAME, "function");
	table_column(&table, COLUMN_NAME, "binary");
	for (size_t i = 0; i < MIN(list->count, report->limit); i++) {
		const struct function_row *row = &list->rows[i];
		const struct tally *ranked = by_self ? &row->self : &row->total;

		table_cell(&table, format_share((double)row->self.weight, whole).text);
		table_cell(&table, format_share((double)row->total.weight, whole).text);
		if (timed)
			table_cell(&table, format_cores(tally_cores(report->query, ranked)).text);
		table_cell(&table, format_count(ranked->samples).text);
		table_cell(&table, place_label(table.out, report->query, row->function));
		table_cell(&table, place_binary(report->query, row->function));
	}
	table_print(&table);
	print_rest(report, list->count);
	if (list->count > 0)
		report_print_next(report, list->rows[0].function);
}

static void print_builds(const struct report *report)
{
	struct output *out = report->call->out;
	CLEANUP(table_deinit) struct text_table table = { .out = out };
	const struct sample_sums *sums = &report->sums;
	bool timed = !isnan(sums->selected.seconds),
	     binary_first = report->grouping.keys[0] == KEY_BINARY;
	bool narrow = out->terminal.columns < WIDE_COLUMNS;
	const char *clock = narrow ? "%m-%d %R" : "%F %T";

	table_column(&table, COLUMN_WORD, "build");
	table_column(&table, COLUMN_NUMBER, "share");
	if (timed)
		table_column(&table, COLUMN_NUMBER, "cores");
	table_column(&table, COLUMN_NUMBER, "samples");
	table_column(&table, COLUMN_WORD, "first seen");
	table_column(&table, COLUMN_WORD, "last seen");
	table_column(&table, COLUMN_NAME, "binary");
	for (size_t i = 0; i < MIN(report->n_groups, report->limit); i++) {
		const struct breakdown_row *row = &report->groups[i];
		const uint32_t *values = row->key.group.values;
		const char *build = dictionary_string(&report->query->names, values[binary_first]);
		const char *path = dictionary_string(&report->query->names, values[!binary_first]);
		struct build_seen seen = build_times_find(&report->builds, report->query,
							  &report->grouping, &row->key.group);

		table_cell(&table, build[0] ? output_format(out, "%.*s", SHORT_BUILD, build) : "-");
		table_cell(&table,
			   format_share((double)row->tally.weight, (double)sums->selected.weight)
				   .text);
		if (timed)
			table_cell(&table, format_cores(group_cores(report, row)).text);
		table_cell(&table, format_count(row->tally.samples).text);
		table_cell(&table,
			   seen.binary ? format_time(out, clock, seen.time.start).text : "-");
		table_cell(&table, seen.binary ? format_time(out, clock, seen.time.end).text : "-");
		path = path[0] ? path : seen.binary ?: "-";
		table_cell(&table, narrow ? path_base(path) : path);
	}
	table_print(&table);
	print_rest(report, report->n_groups);
}

static void print_groups(const struct report *report)
{
	CLEANUP(table_deinit) struct text_table table = { .out = report->call->out };
	const struct sample_sums *sums = &report->sums;
	bool timed = !isnan(sums->selected.seconds);
	bool lossy =
		grouping_has(&report->grouping, KEY_TIME) && query_losses(report->query).lost > 0;

	table_group_columns(&table, &report->grouping);
	table_column(&table, COLUMN_NUMBER, "share");
	if (timed)
		table_column(&table, COLUMN_NUMBER, "cores");
	table_column(&table, COLUMN_NUMBER, "samples");
	if (lossy)
		table_column(&table, COLUMN_NUMBER, "lost");
	for (size_t i = 0; i < MIN(report->n_groups, report->limit); i++) {
		const struct breakdown_row *row = &report->groups[i];
		uint64_t weight = sums->measure ? row->tally.weight : row->tally.samples;

		table_group_cells(&table, report->query, &report->grouping, &row->key.group);
		table_cell(&table,
			   format_share((double)weight, (double)sums->selected.weight).text);
		if (timed)
			table_cell(&table, format_cores(group_cores(report, row)).text);
		table_cell(&table, format_count(row->tally.samples).text);
		if (lossy)
			table_cell(
				&table,
				format_share(losses_share(step_losses(report, &row->key.group)), 1)
					.text);
	}
	table_print(&table);
	print_rest(report, report->n_groups);
}

/* Without the legend, rows over time are a plain table, for scripts. */
static void print_rows(const struct report *report)
{
	bool chart = grouping_has(&report->grouping, KEY_TIME) && report->call->out->legend;

	if (chart && report->grouping.count > 1)
		chart_print_groups(report);
	if (chart && report->grouping.count == 1)
		chart_print_steps(report);
	else if (report->builds.query)
		print_builds(report);
	else if (report->grouping.count > 0)
		print_groups(report);
	else
		print_functions(report);
}

/* ---- The verb ---- */

static size_t default_limit(const struct report *report)
{
	const struct invocation *call = report->call;
	size_t room = report_room_for_rows(report);

	if (grouping_has(&report->grouping, KEY_TIME) || call->out->json_mode != JSON_OFF ||
	    report->wants_tree)
		return SIZE_MAX;
	if (selection_has(&call->selection, KEY_SYMBOL) && report->grouping.count == 0)
		return FACE_ROWS;
	return room != SIZE_MAX ? room : TEXT_ROWS;
}

static int read_options(struct report *report, struct error *err)
{
	static const char *const orders[] = {
		[ORDER_SELF] = "self", [ORDER_TOTAL] = "total", NULL
	};
	struct invocation *call = report->call;
	bool symbol = selection_has(&call->selection, KEY_SYMBOL);
	unsigned order = ORDER_SELF;
	int r = option_grouping(call, NULL, &report->grouping, NULL, err);

	if (r >= 0)
		r = option_choice(call, "sort", orders, &order, err);
	if (r >= 0)
		r = tree_read_options(report, err);
	if (r < 0)
		return r;
	if (order == ORDER_TOTAL && report->grouping.count > 0)
		return error_set(err, -EINVAL,
				 "--sort total ranks functions, so it does not go with --by");
	report->order = order;
	if (symbol && !report->wants_tree)
		call->selection.grouped |= KEY_BIT(KEY_TIME);
	report->limit = default_limit(report);
	return option_limit(call, &report->limit, err);
}

int report_store(struct invocation *call, struct error *err)
{
	CLEANUP(report_deinit) struct report report = { .call = call };
	int r = read_options(&report, err);

	if (r >= 0)
		r = report_gather(&report, err);
	if (r < 0)
		return r;
	if (call->out->json_mode != JSON_OFF)
		set_totals(&report);
	if (report.wants_tree)
		return tree_show(&report, err);
	if (call->out->json_mode != JSON_OFF) {
		set_rows(&report);
		return 0;
	}
	if ((report.in_branches || report.in_memory) && report.grouping.count == 0)
		return face_print_unsampled(&report, err);
	if (report.sums.selected.samples == 0)
		return 0;
	if (report.timeline && report.grouping.count == 0)
		return face_print(&report, err);
	report_print_heading(&report);
	if (call->out->legend)
		output_newline(call->out);
	print_rows(&report);
	return 0;
}

static int run_query(struct invocation *call, struct error *err)
{
	if (option_value(call, "follow"))
		return follow(call, report_store, err);
	if (option_value(call, "interval"))
		return error_set(err, -EINVAL, "--interval goes only with --follow");
	return report_store(call, err);
}

const struct verb verb_query = {
	.name = "query",
	.summary = "Show where the time went; with --symbol, all about a function",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "by", 0, "KEY[,KEY]",
			  "Group by time or a selection flag: unit, comm, pid..." },
			{ "sort", 0, "ORDER", "Rank functions by self (default) or total" },
			{ "limit", 'n', "N", "Show this many rows; 0 for all" },
			{ "tree", 0, NULL, "Show the call tree, from the roots or from --symbol" },
			{ "bottom-up", 0, NULL, "Show the tree of callers instead" },
			{ "threshold", 0, "PERCENT",
			  "Leave smaller branches out of a tree (default: 1%)" },
			{ "follow", 'f', NULL,
			  "Keep showing the last minute, or the span of --since" },
			{ "interval", 0, "SPAN",
			  "Time between the frames of --follow (default: 2s)" },
			{ 0 },
		},
	.run = run_query,
};
