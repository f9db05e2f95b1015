/* pmuctl changes: when a function's or a unit's cost stepped or spiked. */
#include "base/clock.h"
#include "kin.h"
#include "query/changes.h"
#include "report.h"

#define TEXT_ROWS 20
#define SHORT_ID 8
/* With fewer, a level cannot be told from a moment. */
#define STEPS_MIN 4

struct answer {
	struct output *out;
	const struct query *query;
	const struct changes *changes;
	size_t limit;
};

static const char *name_of(const struct answer *answer, uint32_t string)
{
	return dictionary_string(&answer->query->names, string);
}

static void set_build(const struct answer *answer, json_object *row,
		      const struct cost_change *change)
{
	json_set(row, "new_build", NULL);
	if (!change->new_build)
		return;

	json_object *build = json_set_object(row, "new_build");

	json_set_text(build, "binary", name_of(answer, change->new_build->key.path));
	json_set_text(build, "build_id", name_of(answer, change->new_build->key.build));
	json_set_text(build, "previous_build_id", name_of(answer, change->old_build->key.build));
	json_set_time(answer->out, build, "first_seen", change->new_build->first.start);
}

static void set_answer(const struct answer *answer)
{
	const struct changes *changes = answer->changes;
	struct output *out = answer->out;

	json_set_coverage(out, answer->query);
	json_set_real(out->json, "step", (double)answer->query->steps.length / USEC_PER_SEC);
	json_set_text(out->json, "measure", changes->timed ? "cores" : "share");
	json_set_count(out->json, "daily", changes->daily);

	json_object *rows = json_set_array(out->json, "rows");

	for (size_t i = 0; i < MIN(changes->count, answer->limit); i++) {
		const struct cost_change *change = &changes->rows[i];
		json_object *row = json_append_object(rows);

		json_set_text(row, "kind", change->spike ? "spike" : "step");
		json_set_text(row, "unit",
			      change->unit != 0 ? name_of(answer, change->unit) : NULL);
		json_set(row, "symbol", NULL);
		json_set(row, "binary", NULL);
		if (change->unit == 0)
			json_set_kin(row, lineage_kin(&changes->lineage, change->function));
		json_set_time(out, row, "time", change->moment);
		json_set_time(out, row, "since", change->time.start);
		json_set_time(out, row, "until", change->time.end);
		json_set_real(row, "before", change->before);
		json_set_real(row, "after", change->after);
		set_build(answer, row, change);
	}
}

static struct formatted format_moment(const struct answer *answer, int64_t time)
{
	bool fine = answer->query->steps.length < USEC_PER_MINUTE;

	return format_time(answer->out, fine ? "%F %T" : "%F %R", time);
}

static void add_row(const struct answer *answer, struct text_table *table,
		    const struct cost_change *change)
{
	const double levels[] = { change->before, change->after };
	const struct sighting *build = change->new_build;
	struct output *out = answer->out;

	table_cell(table, format_moment(answer, change->moment).text);
	table_cell(table,
		   change->spike
			   ? output_format(out, "spike, %s",
					   format_span(change->time.end - change->time.start).text)
			   : "step");
	table_cell(table, format_change(change->before, change->after).text);
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
		table_cell(table, answer->changes->timed ? format_cores(levels[i]).text
							 : format_share(levels[i], 1).text);
	if (change->unit != 0) {
		table_cell(table, name_of(answer, change->unit));
	} else {
		const struct kin *kin = lineage_kin(&answer->changes->lineage, change->function);

		table_cell(table,
			   output_format(out, "%s (%s)", kin_label(out, kin), kin_binary(kin)));
	}
	table_cell(table, build ? output_format(out, "%s %.*s",
						path_base(name_of(answer, build->key.path)),
						SHORT_ID, name_of(answer, build->key.build))
				: "-");
}

static void print_answer(const struct answer *answer)
{
	CLEANUP(table_deinit) struct text_table table = { .out = answer->out };
	const struct changes *changes = answer->changes;
	struct output *out = answer->out;

	print_coverage(
		out, answer->query,
		output_format(out, "steps of %s", format_span(answer->query->steps.length).text));
	table_column(&table, COLUMN_WORD, "when");
	table_column(&table, COLUMN_WORD, "kind");
	table_column(&table, COLUMN_NUMBER, "change");
	table_column(&table, COLUMN_NUMBER, "before");
	table_column(&table, COLUMN_NUMBER, changes->timed ? "cores" : "share");
	table_column(&table, COLUMN_NAME, "function or unit");
	table_column(&table, COLUMN_NAME, "new build");
	for (size_t i = 0; i < MIN(changes->count, answer->limit); i++)
		add_row(answer, &table, &changes->rows[i]);
	if (out->legend)
		output_newline(out);
	table_print(&table);
	if (!out->legend)
		return;
	if (changes->count == 0)
		output_line(out, STYLE_PLAIN, "Nothing stepped or spiked beyond its usual noise.");
	if (changes->count > answer->limit)
		output_line(out, STYLE_FAINT, "and %s more; --limit 0 shows all",
			    format_count(changes->count - answer->limit).text);
	if (changes->daily > 0)
		output_line(out, STYLE_FAINT, "Left out, since they recur every day: %s",
			    format_count(changes->daily).text);
}

static int run_changes(struct invocation *call, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	CLEANUP(query_freep) struct query *query = NULL;
	CLEANUP(changes_deinit) struct changes changes = { 0 };
	struct output *out = call->out;
	size_t limit = out->json_mode != JSON_OFF ? SIZE_MAX : TEXT_ROWS;
	int r = option_limit(call, &limit, err);

	if (r >= 0)
		r = report_open_over_time(call, &source, &query, err);
	if (r >= 0)
		r = query_changes(query, &changes, err);
	if (r < 0)
		return r;

	struct answer answer = { .out = out, .query = query, .changes = &changes, .limit = limit };

	if (changes.sums.selected.samples == 0)
		warn_empty(out, query, "samples");
	else if (query->steps.count < STEPS_MIN)
		output_warn(out,
			    "The range is too short to know what is usual; try 'pmuctl diff'.");
	tell_of_losses(out, query_losses(query));
	if (out->json_mode != JSON_OFF)
		set_answer(&answer);
	else if (changes.sums.selected.samples > 0)
		print_answer(&answer);
	return 0;
}

const struct verb verb_changes = {
	.name = "changes",
	.summary = "Find when a function's or a unit's cost stepped or spiked",
	.selects = true,
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "limit", 'n', "N", "Show this many rows; 0 for all" },
			{ 0 },
		},
	.run = run_changes,
};
