/* pmuctl query --symbol foo: everything known about a function, on one screen. */
#include <math.h>

#include "base/clock.h"
#include "chart.h"
#include "health.h"
#include "query/place.h"
#include "report.h"
#include "sections.h"

/* ---- What it is ---- */

static const struct frame *function_at(const struct report *report, size_t index)
{
	return dictionary_frame(&report->query->names,
				report->functions.matching.rows[index].function);
}

static const char *raw_name(const struct report *report, size_t index)
{
	return dictionary_string(&report->query->names, function_at(report, index)->name);
}

/* If all that matches is one function and its clones, the index of the shortest name; else -1. */
static ssize_t find_original(const struct report *report)
{
	const char *first = raw_name(report, 0);
	size_t stem = symbol_stem_length(first), shortest = 0;

	for (size_t i = 1; i < report->functions.matching.count; i++) {
		const char *name = raw_name(report, i);

		if (stem == 0 || function_at(report, i)->object != function_at(report, 0)->object ||
		    symbol_stem_length(name) != stem || strncmp(name, first, stem) != 0 ||
		    streq(name, first))
			return -1;
		if (strlen(name) < strlen(raw_name(report, shortest)))
			shortest = i;
	}
	return shortest;
}

static void print_title_parts(struct output *out, const char *name, const char *details)
{
	size_t left;

	name = output_fit(out, name, out->terminal.columns);
	left = out->terminal.columns - text_columns(name);
	output_print(out, STYLE_STRONG, "%s", name);
	if (details[0] != '\0' && left < 2 + text_columns(details)) {
		output_newline(out);
		output_print(out, STYLE_PLAIN, "%s",
			     output_fit(out, details, out->terminal.columns));
	} else if (details[0] != '\0') {
		output_print(out, STYLE_PLAIN, "  %s", details);
	}
	output_newline(out);
}

static const char *asked_names(const struct report *report)
{
	const struct filter *filter = &report->query->selection.filters[KEY_SYMBOL];
	const char *list = "";

	for (size_t i = 0; i < filter->count; i++)
		list = output_format(report->call->out, "%s%s%s", list, i > 0 ? ", " : "",
				     filter->values[i]);
	return list;
}

static void print_title(const struct report *report, ssize_t original)
{
	const struct function_list *matching = &report->functions.matching;
	struct output *out = report->call->out;
	const char *list = NULL;
	struct place place;

	if (original < 0) {
		print_title_parts(
			out, asked_names(report),
			output_format(out, "%s functions", format_count(matching->count).text));
		return;
	}
	for (size_t i = 0; i < matching->count; i++)
		if (i != (size_t)original)
			list = output_format(
				out, "%s%s%s", list ?: "", list ? ", " : "",
				place_label(out, report->query, matching->rows[i].function));
	place_describe(&report->query->names, matching->rows[original].function, &place);
	place.binary = place.file ?: place.binary;
	print_title_parts(out, place.label,
			  list ? output_format(out, "%s  (includes %s)", place.binary ?: "", list) :
				 place.binary ?: "");
}

/* ---- How much ---- */

static const char *describe_change(const struct report *report, const struct tally *now,
				   const struct tally *before)
{
	struct change change = report_change(report, now, before);
	struct output *out = report->call->out;

	if (isnan(change.ratio))
		return "-";
	if (!change.significant)
		return change.blurred ? "(losses)" : "(noise)";
	if (isinf(change.ratio))
		return "new";
	if (change.ratio >= 10)
		return output_format(out, "%.0f%s", change.ratio, output_glyph(out, "×", "x"));
	return output_format(out, "%+.0f%%", 100 * (change.ratio - 1));
}

static void add_amount(struct text_table *table, const struct report *report, const char *label,
		       const struct tally *now, const struct tally *before)
{
	const struct tally *scope = &report->sums.scope,
			   *scope_before = &report->earlier_sums.scope;

	table_cell(table, label);
	if (!isnan(scope->seconds))
		table_cell(table, format_cores(tally_cores(report->query, now)).text);
	table_cell(table, format_share((double)now->weight, (double)scope->weight).text);
	if (!report->earlier)
		return;
	if (!isnan(scope->seconds) && !isnan(scope_before->seconds))
		table_cell(table, format_cores(tally_cores(report->earlier, before)).text);
	else
		table_cell(table,
			   format_share((double)before->weight, (double)scope_before->weight).text);
	table_cell(table, describe_change(report, now, before));
}

/* What the shares are shares of. */
static const char *describe_scope(const struct report *report)
{
	const struct query *query = report->query;
	struct formatted cores = format_cores(tally_cores(query, &report->sums.scope));
	struct output *out = report->call->out;

	if (isnan(report->sums.scope.seconds))
		return "";
	for (enum key key = 0; key < N_KEYS; key++)
		if (key != KEY_SYMBOL && key != KEY_EVENT && !(KEY_BIT(key) & HOST_KEYS) &&
		    selection_has(&query->selection, key))
			return output_format(out, "selection: %s cores", cores.text);
	if (!report->whole_host)
		return output_format(out, "all that was recorded: %s cores", cores.text);
	if (query->machines.cpus == 0)
		return output_format(out, "in all: %s cores busy", cores.text);
	return output_format(out, "in all: %s of %s cores busy", cores.text,
			     format_count(query->machines.cpus).text);
}

static void print_amounts(const struct report *report)
{
	const struct coverage *coverage = &report->query->coverage;
	const struct sample_sums *now = &report->sums, *before = &report->earlier_sums;
	struct output *out = report->call->out;
	CLEANUP(table_deinit) struct text_table table = { .out = out };
	int64_t span = (coverage->until - coverage->since + USEC_PER_SEC / 2) / USEC_PER_SEC;

	table_column(&table, COLUMN_WORD, "");
	if (!isnan(now->scope.seconds))
		table_column(&table, COLUMN_NUMBER, "cores");
	table_column(&table, COLUMN_NUMBER, "share");
	if (report->earlier) {
		table_column(&table, COLUMN_NUMBER, "before");
		table_column(&table, COLUMN_NUMBER, "change");
	}
	table_column(&table, COLUMN_NAME, "");
	add_amount(&table, report, "total", &now->selected, &before->selected);
	table_cell(&table, output_format(out, "   %s", describe_scope(report)));
	add_amount(&table, report, "self", &now->self, &before->self);
	table_cell(&table, report->earlier ? output_format(out, "   before: the previous %s",
							   format_span(span * USEC_PER_SEC).text)
					   : "");
	table_print_panels(&table, 1);
}

/* ---- Who, from where, and to where ---- */

static void start_panel(struct text_table *panel, const struct report *report, const char *heading)
{
	panel->out = report->call->out;
	table_column(panel, COLUMN_NAME, heading);
	table_column(panel, COLUMN_NUMBER, "share");
}

/* Past the limit, only the count of what is left out. */
static void add_entry(struct text_table *panel, const struct report *report, size_t index,
		      size_t count, const char *name, const struct tally *tally)
{
	if (index < report->limit || count == report->limit + 1) {
		table_cell(panel, name);
		table_cell(panel,
			   format_share((double)tally->weight, (double)report->sums.selected.weight)
				   .text);
	} else {
		table_cell(panel, output_format(panel->out, "(%s more)",
						format_count(count - index).text));
		table_cell(panel, "");
	}
}

/* `self`, which may be NULL, takes its place among the functions. */
static void fill_relatives(struct text_table *panel, const struct report *report,
			   const struct function_list *list, const struct tally *self)
{
	size_t count = list->count + (self != NULL), next = 0;

	for (size_t i = 0; i < count && i <= report->limit; i++) {
		const struct function_row *row = &list->rows[next];

		if (self && (next == list->count || self->weight >= row->total.weight)) {
			add_entry(panel, report, i, count, "(self)", TAKE_PTR(self));
			continue;
		}
		add_entry(panel, report, i, count,
			  place_label(panel->out, report->query, row->function), &row->total);
		next++;
	}
}

static void print_panels(const struct report *report)
{
	const struct tally *self = &report->sums.self;
	struct text_table panels[3] = { 0 };

	start_panel(&panels[0], report, "run by");
	for (size_t i = 0; i < report->n_runners && i <= report->limit; i++)
		add_entry(&panels[0], report, i, report->n_runners, report->runners[i].name,
			  &report->runners[i].tally);
	start_panel(&panels[1], report, "callers");
	fill_relatives(&panels[1], report, &report->functions.callers, NULL);
	start_panel(&panels[2], report, "time goes to");
	fill_relatives(&panels[2], report, &report->functions.callees,
		       self->samples > 0 ? self : NULL);
	table_print_panels(panels, ARRAY_SIZE(panels));
	for (size_t i = 0; i < ARRAY_SIZE(panels); i++)
		table_deinit(&panels[i]);
}

static void print_matches(const struct report *report)
{
	CLEANUP(table_deinit) struct text_table table = { .out = report->call->out };
	const struct function_list *list = &report->functions.matching;
	double whole = (double)report->sums.scope.weight;

	table_column(&table, COLUMN_NAME, "function");
	table_column(&table, COLUMN_NAME, "binary");
	table_column(&table, COLUMN_NUMBER, "self");
	table_column(&table, COLUMN_NUMBER, "total");
	for (size_t i = 0; i < MIN(list->count, report->limit); i++) {
		table_cell(&table, place_label(table.out, report->query, list->rows[i].function));
		table_cell(&table, place_binary(report->query, list->rows[i].function));
		table_cell(&table, format_share((double)list->rows[i].self.weight, whole).text);
		table_cell(&table, format_share((double)list->rows[i].total.weight, whole).text);
	}
	table_print_panels(&table, 1);
}

/* ---- What the hardware saw ---- */

static int print_hardware(const struct report *report, struct error *err)
{
	struct output *out = report->call->out;
	int r;

	if (!report->hardware_errand)
		return 0;
	r = errand_finish(report->hardware_errand, err);
	if (r >= 0)
		r = branches_print_panel(out, report->hardware, report->limit, err);
	return r < 0 ? r : memory_print_panel(out, report->hardware, report->limit, err);
}

/* Of the daemon's "No branch records: CAUSE; FIX", the cause; status has the rest. Or NULL. */
static const char *absence_cause(const struct report *report, json_object *health,
				 enum stream stream)
{
	const char *reason = health_absence(health, stream);

	HASHMAP_FOREACH(const struct event_summary, event, &report->query->events)
		if (event->key.stream == stream)
			return NULL;
	if (!reason)
		return NULL;
	if (strstr(reason, ": "))
		reason = strstr(reason, ": ") + strlen(": ");
	return output_format(report->call->out, "%.*s", (int)strcspn(reason, ";"), reason);
}

static void print_absence(struct output *out, const char *what, const char *cause)
{
	if (cause)
		output_paragraph(out, STYLE_FAINT, 2,
				 output_format(out, "No %s records: %s", what, cause));
}

static int print_absences(const struct report *report, struct error *err)
{
	CLEANUP(json_object_putp) json_object *health = NULL;
	struct output *out = report->call->out;
	int r = health_load(report->source, &health, err);
	const char *branches = absence_cause(report, health, STREAM_BRANCHES);
	const char *memory = absence_cause(report, health, STREAM_MEMORY);

	if (!out->legend || (!branches && !memory))
		return r;
	output_newline(out);
	if (branches && memory && streq(branches, memory)) {
		print_absence(out, "branch or memory", memory);
	} else {
		print_absence(out, "branch", branches);
		print_absence(out, "memory", memory);
	}
	return r;
}

/* The suggested command keeps --binary and --build, which a callee need not pass. */
static bool is_in_scope(const struct query *query, uint32_t function)
{
	const struct dictionary *names = &query->names;
	uint32_t path = dictionary_object(names, dictionary_frame(names, function)->object)->path;

	return !selection_has(&query->selection, KEY_BUILD) &&
	       selection_accepts_text(&query->selection, KEY_BINARY,
				      dictionary_string(names, path));
}

/* Where twice as much time goes as stays; else, of several matches, the first; else none. */
static uint32_t next_function(const struct report *report, ssize_t original)
{
	const struct functions *functions = &report->functions;
	const struct function_row *callee = functions->callees.rows;

	if (functions->callees.count > 0 && callee->total.weight / 2 >= report->sums.self.weight &&
	    is_in_scope(report->query, callee->function))
		return callee->function;
	if (original < 0 && !streq(raw_name(report, 0), raw_name(report, 1)))
		return functions->matching.rows[0].function;
	return 0;
}

int face_print(const struct report *report, struct error *err)
{
	ssize_t original = find_original(report);
	int r;

	print_title(report, original);
	report_print_heading(report);
	print_amounts(report);
	chart_print(report);
	if (original < 0)
		print_matches(report);
	print_panels(report);
	r = print_hardware(report, err);
	if (r >= 0)
		r = print_absences(report, err);
	report_print_next(report, next_function(report, original));
	return r;
}

int face_print_unsampled(const struct report *report, struct error *err)
{
	print_title_parts(report->call->out, asked_names(report), "");
	report_print_heading(report);
	return print_hardware(report, err);
}
