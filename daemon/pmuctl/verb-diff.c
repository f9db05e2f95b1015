/* pmuctl diff: what differs between two selections. */
#include <math.h>

#include "builds.h"
#include "kin.h"
#include "report.h"
#include "sides.h"

#define TEXT_ROWS 15
#define HARDWARE_ROWS 5
#define EXIT_REGRESSION 2
/* Of the base's cost. Any new function has grown without bound, but few of them matter. */
#define GATE_SHARE_MIN 0.01

struct diff {
	struct invocation *call;
	size_t limit;
	double gate; /* NAN without --fail-above */
	struct sides sides;
	struct comparison comparison;
	struct query *hardware[N_SIDES];
	struct hardware_differences branches;
	struct hardware_differences loads;
};

static void diff_deinit(struct diff *diff)
{
	free(diff->branches.rows);
	free(diff->loads.rows);
	comparison_deinit(&diff->comparison);
	for (enum side side = 0; side < N_SIDES; side++) {
		query_freep(&diff->hardware[side]);
		query_freep(&diff->comparison.sides[side].query);
	}
	sides_deinit(&diff->sides);
}

static const struct kin *kin_of(const struct diff *diff, uint32_t function)
{
	return lineage_kin(&diff->comparison.lineage, function);
}

static double level_of(const struct diff *diff, const struct difference *row, enum side side)
{
	return comparison_level(&diff->comparison, side, &row->cost[side]);
}

static struct formatted change_text(const struct diff *diff, const struct difference *row)
{
	return format_change(level_of(diff, row, SIDE_BASE), level_of(diff, row, SIDE_NEW));
}

/* ---- JSON ---- */

static void set_figures(const struct diff *diff, json_object *object, const struct difference *row)
{
	static const char *const keys[N_SIDES][3] = {
		{ "base_share", "base_cores", "base_samples" }, { "share", "cores", "samples" }
	};

	for (enum side side = 0; side < N_SIDES; side++) {
		const struct tally *cost = &row->cost[side];

		json_set_real(object, keys[side][0],
			      comparison_share(&diff->comparison, side, cost));
		json_set_real(object, keys[side][1],
			      comparison_cores(&diff->comparison, side, cost));
		json_set_count(object, keys[side][2], cost->samples);
	}
	json_set_real(object, "change", row->change / level_of(diff, row, SIDE_BASE));
	json_set_bool(object, "significant", row->significant);
}

static void set_row(const struct diff *diff, json_object *object, const struct difference *row)
{
	const struct comparison *comparison = &diff->comparison;

	if (comparison->grouping.count > 0) {
		json_set_group(diff->call->out, object, comparison->sides[row->seen_in].query,
			       &comparison->grouping, &row->group);
	} else {
		json_set_kin(object, kin_of(diff, row->function));
		json_set_bool(object, "inclusive", row->inclusive);
		json_set(object, "caller", NULL);
		if (row->caller != ID_UNKNOWN)
			json_set_kin(json_set_object(object, "caller"), kin_of(diff, row->caller));
	}
	set_figures(diff, object, row);
}

static void set_hardware(const struct diff *diff, const char *key, const char *mean,
			 const struct hardware_differences *list)
{
	struct output *out = diff->call->out;
	json_object *rows = json_set_array(out->json, key);
	const char *base_mean = output_format(out, "base_%s", mean);

	for (size_t i = 0; i < MIN(list->count, diff->limit); i++) {
		const struct hardware_difference *row = &list->rows[i];
		json_object *object = json_append_object(rows);

		json_set_kin(object, kin_of(diff, row->function));
		json_set_real(object, base_mean, row->mean[SIDE_BASE]);
		json_set_real(object, mean, row->mean[SIDE_NEW]);
		json_set_count(object, "base_count", (uint64_t)row->count[SIDE_BASE]);
		json_set_count(object, "count", (uint64_t)row->count[SIDE_NEW]);
		json_set_bool(object, "significant", row->significant);
	}
}

static void set_answer(const struct diff *diff)
{
	const struct comparison *comparison = &diff->comparison;
	struct output *out = diff->call->out;
	json_object *root = out->json, *rows;

	out->json = json_set_object(root, "base");
	json_set_coverage(out, comparison->sides[SIDE_BASE].query);
	out->json = root;
	json_set_coverage(out, comparison->sides[SIDE_NEW].query);
	json_set_bool(root, "per_host", comparison->per_host);
	set_figures(diff, json_set_object(root, "total"), &comparison->total);
	rows = json_set_array(root, "rows");
	for (size_t i = 0; i < MIN(comparison->n_rows, diff->limit); i++)
		set_row(diff, json_append_object(rows), &comparison->rows[i]);
	set_hardware(diff, "branches", "mispredict_rate", &diff->branches);
	set_hardware(diff, "memory", "latency", &diff->loads);
}

/* ---- Text ---- */

static void print_heading(const struct diff *diff)
{
	const struct comparison *comparison = &diff->comparison;
	const struct difference *total = &comparison->total;
	struct output *out = diff->call->out;
	bool of_hosts = comparison->sides[SIDE_BASE].query->machines.count > 1 ||
			comparison->sides[SIDE_NEW].query->machines.count > 1;

	for (enum side side = 0; side < N_SIDES; side++) {
		const struct query *query = comparison->sides[side].query;

		output_line(out, STYLE_FAINT, "%-4s  %s%s  %s  %s samples", side_names[side],
			    of_hosts ? describe_hosts(out, query) : "",
			    format_range(out, query->coverage.since, query->coverage.until),
			    chosen_events(out, query),
			    format_count(total->cost[side].samples).text);
	}
	if (comparison->timed)
		output_line(out, STYLE_STRONG, "%s: from %s to %s cores, %s%s",
			    comparison->per_host ? "Per host" : "In all",
			    format_cores(level_of(diff, total, SIDE_BASE)).text,
			    format_cores(level_of(diff, total, SIDE_NEW)).text,
			    change_text(diff, total).text, total->significant ? "" : " (noise)");
	output_newline(out);
}

static void add_row(const struct diff *diff, struct text_table *table, const struct difference *row)
{
	const struct comparison *comparison = &diff->comparison;
	struct output *out = table->out;

	table_cell(table, output_format(out, row->significant ? "%s" : "%s (noise)",
					change_text(diff, row).text));
	for (enum side side = 0; comparison->timed && side < N_SIDES; side++)
		table_cell(table, format_cores(level_of(diff, row, side)).text);
	for (enum side side = 0; side < N_SIDES; side++)
		table_cell(
			table,
			format_share(comparison_share(comparison, side, &row->cost[side]), 1).text);
	if (comparison->grouping.count > 0) {
		table_group_cells(table, comparison->sides[row->seen_in].query,
				  &comparison->grouping, &row->group);
		return;
	}
	table_cell(table, output_format(out, "%s%s", kin_label(out, kin_of(diff, row->function)),
					row->inclusive ? " with callees" : ""));
	table_cell(table,
		   row->caller != ID_UNKNOWN ? kin_label(out, kin_of(diff, row->caller)) : "");
	table_cell(table, kin_binary(kin_of(diff, row->function)));
}

/* A short table has what is significant in either direction before any noise. */
static void print_rows(const struct diff *diff)
{
	CLEANUP(table_deinit) struct text_table table = { .out = diff->call->out };
	const struct comparison *comparison = &diff->comparison;
	size_t significant = 0, shown = 0, noise;

	table_column(&table, COLUMN_NUMBER, "change");
	if (comparison->timed) {
		table_column(&table, COLUMN_NUMBER, "base");
		table_column(&table, COLUMN_NUMBER, "cores");
	}
	table_column(&table, COLUMN_NUMBER, "base");
	table_column(&table, COLUMN_NUMBER, "share");
	table_group_columns(&table, &comparison->grouping);
	if (comparison->grouping.count == 0) {
		table_column(&table, COLUMN_NAME, "function");
		table_column(&table, COLUMN_NAME, "through");
		table_column(&table, COLUMN_NAME, "binary");
	}
	for (size_t i = 0; i < comparison->n_rows; i++)
		significant += comparison->rows[i].significant;
	noise = diff->limit - MIN(significant, diff->limit);
	for (size_t i = 0; i < comparison->n_rows && shown < diff->limit; i++) {
		if (!comparison->rows[i].significant && noise == 0)
			continue;
		noise -= !comparison->rows[i].significant;
		add_row(diff, &table, &comparison->rows[i]);
		shown++;
	}
	table_print(&table);
	if (table.out->legend && shown < comparison->n_rows)
		output_line(table.out, STYLE_FAINT, "and %s more; --limit 0 shows all",
			    format_count(comparison->n_rows - shown).text);
}

static void print_hardware(const struct diff *diff, const struct hardware_differences *list,
			   const char *heading, bool as_share)
{
	CLEANUP(table_deinit) struct text_table table = { .out = diff->call->out };
	size_t limit = option_value(diff->call, "limit") ? diff->limit : HARDWARE_ROWS, shown = 0;
	struct output *out = table.out;

	if (list->count == 0 || !out->legend)
		return;
	table_column(&table, COLUMN_NUMBER, "change");
	table_column(&table, COLUMN_NUMBER, "base");
	table_column(&table, COLUMN_NUMBER, heading);
	table_column(&table, COLUMN_NAME, "function");
	table_column(&table, COLUMN_NAME, "binary");
	for (const struct hardware_difference *row = list->rows;
	     row < list->rows + list->count && shown < limit; row++) {
		if (!row->significant)
			continue;
		table_cell(&table, format_change(row->mean[SIDE_BASE], row->mean[SIDE_NEW]).text);
		for (enum side side = 0; side < N_SIDES; side++)
			table_cell(&table, as_share ? format_share(row->mean[side], 1).text
						    : output_format(out, "%.0f", row->mean[side]));
		table_cell(&table, kin_label(out, kin_of(diff, row->function)));
		table_cell(&table, kin_binary(kin_of(diff, row->function)));
		shown++;
	}
	output_newline(out);
	table_print(&table);
	if (shown == 0)
		output_line(out, STYLE_FAINT, "No function's %s changed beyond noise.", heading);
}

/* ---- The verb ---- */

static int read_gate(struct diff *diff, struct error *err)
{
	const char *text = option_value(diff->call, "fail-above");
	char *end = NULL;

	diff->gate = text ? strtod(text, &end) / 100 : NAN;
	if (text &&
	    (end == text || (*end && !streq(end, "%")) || !isfinite(diff->gate) || diff->gate < 0))
		return error_set(err, -EINVAL, "--fail-above: '%s' is no percentage, such as 10",
				 format_excerpt(text).text);
	return 0;
}

static int read_options(struct diff *diff, struct error *err)
{
	struct grouping *grouping = &diff->comparison.grouping;
	int r = option_grouping(diff->call, NULL, grouping, NULL, err);

	if (r < 0)
		return r;
	if (grouping->count == 1 && grouping->keys[0] == KEY_SYMBOL)
		grouping->count = 0;
	for (size_t i = 0; i < grouping->count; i++)
		if (grouping->keys[i] > KEY_BUILD || grouping->keys[i] == KEY_SYMBOL)
			return error_set(
				err, -EINVAL,
				"--by: diff cannot group by %s here; select with flags instead",
				key_name(grouping->keys[i]));
	diff->limit = diff->call->out->json_mode != JSON_OFF ? SIZE_MAX : TEXT_ROWS;
	r = option_limit(diff->call, &diff->limit, err);
	return r < 0 ? r : read_gate(diff, err);
}

static int compare(struct diff *diff, struct error *err)
{
	struct comparison *comparison = &diff->comparison;
	struct sides *sides = &diff->sides;
	int r = sides_open(sides, diff->call, err);

	comparison->kinship = sides->kinship;
	for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
		r = query_new(sides->sources[side], &sides->selections[side],
			      TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED,
			      &comparison->sides[side].query, err);
	if (r >= 0)
		r = comparison_run(comparison, err);
	if (r < 0 || comparison->grouping.count > 0)
		return r;
	for (enum side side = 0; r >= 0 && side < N_SIDES; side++)
		r = query_new(sides->sources[side], &sides->selections[side], COMPARED_HARDWARE,
			      EVENTS_ALL, &diff->hardware[side], err);
	return r < 0 ? r
		     : comparison_of_hardware(comparison, diff->hardware, &diff->branches,
					      &diff->loads, err);
}

static bool fails_gate(const struct diff *diff, const struct difference *row)
{
	return row->significant && row->change > diff->gate * level_of(diff, row, SIDE_BASE) &&
	       row->change >= GATE_SHARE_MIN * level_of(diff, &diff->comparison.total, SIDE_BASE);
}

static int judge(const struct diff *diff)
{
	const struct comparison *comparison = &diff->comparison;
	struct output *out = diff->call->out;
	bool failed = fails_gate(diff, &comparison->total);

	for (size_t i = 0; i < comparison->n_rows; i++)
		failed |= fails_gate(diff, &comparison->rows[i]);
	if (!isnan(diff->gate))
		json_set_bool(out->json, "failed", failed);
	if (failed)
		output_warn(out, "A cost has grown by more than the %g%% that --fail-above allows.",
			    100 * diff->gate);
	return failed ? EXIT_REGRESSION : 0;
}

static int run_diff(struct invocation *call, struct error *err)
{
	CLEANUP(diff_deinit) struct diff diff = { .call = call };
	struct output *out = call->out;
	struct error why;
	int r = read_options(&diff, err);

	if (r >= 0 && grouping_has(&diff.comparison.grouping, KEY_BUILD) && !sides_given(call) &&
	    isnan(diff.gate))
		return builds_list(call, err);
	if (r >= 0)
		r = compare(&diff, err);
	if (r < 0)
		return r;

	bool complete = sides_have_samples(&diff.comparison, out, &why);

	/* A gate that could not look must not open. */
	if (!complete && !isnan(diff.gate))
		return error_set(err, -ENODATA, "%s", why.message);
	if (complete) {
		sides_warn(&diff.sides, &diff.comparison, out);
	} else {
		output_warn(out, "%s", why.message);
		diff.comparison.n_rows = 0;
	}
	if (out->json_mode != JSON_OFF) {
		set_answer(&diff);
	} else if (complete) {
		if (out->legend)
			print_heading(&diff);
		print_rows(&diff);
		print_hardware(&diff, &diff.branches, "mispredict rate", true);
		print_hardware(&diff, &diff.loads, "load latency", false);
	}
	return judge(&diff);
}

const struct verb verb_diff = {
	.name = "diff",
	.summary = "Show what differs between two times, builds, units, hosts or stores",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "split", 0, "TIME",
			  "Compare what follows this time with what precedes it" },
			{ "base-since", 0, "TIME", "The base's range starts here" },
			{ "base-until", 0, "TIME", "The base's range ends here" },
			{ "base-build", 0, "ID", "Compare --build with this one" },
			{ "base-unit", 0, "UNIT", "Compare --unit with this one" },
			{ "base-host", 0, "NAME",
			  "Compare --host with these, such as '*' for the rest" },
			{ "base-label", 0, "KEY=VALUE",
			  "Compare --label with this value of its key" },
			{ "base-store", 0, "FILE", "Take the base from this store" },
			{ "by", 0, "KEY[,KEY]",
			  "Compare units, programs...; build alone lists builds" },
			{ "fail-above", 0, "PERCENT",
			  "Exit with 2 if a cost grew by more than this" },
			{ "limit", 'n', "N", "Show this many rows; 0 for all" },
			{ 0 },
		},
	.run = run_diff,
};
