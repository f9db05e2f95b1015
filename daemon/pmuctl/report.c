#include "report.h"

#include <math.h>

#include "base/clock.h"
#include "query/place.h"
#include "sections.h"

#define CHART_MARGIN 4
#define LINES_BESIDE_ROWS 7
#define EVENTS_NAMED_MAX 4
/* The kernel lifts a throttle at the next tick, and ticks at 100 Hz or more. */
#define THROTTLE_SECONDS_MAX 0.01

void report_deinit(struct report *report)
{
	errand_freep(&report->earlier_errand);
	errand_freep(&report->hardware_errand);
	query_freep(&report->hardware);
	build_times_deinit(&report->builds);
	query_freep(&report->earlier);
	query_freep(&report->query);
	source_closep(&report->source);
	functions_deinit(&report->functions);
	breakdown_deinit(&report->stacks);
	free(report->groups);
	free(report->timeline);
	free(report->runners);
}

double tally_cores(const struct query *query, const struct tally *tally)
{
	return tally->seconds / ((double)query->coverage.covered / USEC_PER_SEC);
}

/* The branch and memory streams have verbs of their own, so nobody misses them here. */
static void warn_of_events_left_out(struct output *out, const struct query *query)
{
	const char *others = "";
	unsigned count = 0;

	HASHMAP_FOREACH(const struct event_summary, event, &query->events) {
		if (event->chosen || event->totals.count == 0 ||
		    (event->key.stream != STREAM_OTHER && event->key.stream != STREAM_CPU))
			continue;
		if (++count <= EVENTS_NAMED_MAX)
			others = output_format(out, "%s%s%s", others, count > 1 ? ", " : "",
					       dictionary_string(&query->names, event->key.name));
	}
	if (count > 0)
		output_warn(out, "Showing %s and leaving out %s%s; choose with --event.",
			    chosen_events(out, query), others,
			    count > EVENTS_NAMED_MAX ? " and more" : "");
}

void warn_of_samples(struct output *out, const struct query *query, const struct sample_sums *sums)
{
	tell_of_missing(out, query);
	if (sums->selected.samples > 0 && !sums->measure && query->choice == EVENTS_SAMPLED)
		output_warn(out, "These events measure different things, so each sample weighs 1.");
	if (!selection_has(&query->selection, KEY_EVENT))
		warn_of_events_left_out(out, query);
}

/* ---- What only --symbol asks for ---- */

static void gather_timeline(struct report *report, const struct breakdown *times)
{
	const struct query *query = report->query;

	report->timeline = must(calloc(query->steps.count + 1, sizeof(*report->timeline)));
	for (uint32_t i = 0; i < query->steps.count; i++) {
		report->timeline[i].covered =
			(double)coverage_in_step(&query->coverage, &query->steps, i) / USEC_PER_SEC;
		report->timeline[i].losses =
			coverage_losses_in_step(&query->coverage, &query->steps, i);
	}
	HASHMAP_FOREACH(const struct breakdown_row, row, &times->rows)
		report->timeline[row->key.group.values[0]].tally = row->tally;
}

static const struct grouping runner_keys = { .keys = { KEY_UNIT, KEY_EXE, KEY_COMM }, .count = 3 };

/* A scope, such as a login session, says less than the program's name does. */
static const char *runner_name(const struct query *query, const struct hashmap *programs,
			       const struct group *group)
{
	const char *unit = dictionary_string(&query->names, group->values[0]);

	if (endswith(unit, ".service"))
		return unit;
	if (group->values[1] != 0) {
		const char *path = dictionary_string(&query->names, group->values[1]);

		HASHMAP_FOREACH(const uint32_t, other, programs)
			if (paths_look_alike(path, dictionary_string(&query->names, *other)))
				return path;
		return path_base(path);
	}
	return group->values[2] != 0 ? dictionary_string(&query->names, group->values[2])
				     : "[unknown]";
}

static int compare_runner_names(const void *a, const void *b)
{
	return strcmp(((const struct runner *)a)->name, ((const struct runner *)b)->name);
}

static int compare_runners(const void *a, const void *b)
{
	return tally_compare(&((const struct runner *)a)->tally, &((const struct runner *)b)->tally)
		       ?: compare_runner_names(a, b);
}

static void gather_runners(struct report *report, const struct breakdown *tasks)
{
	struct runner *runners = must(calloc(tasks->rows.count + 1, sizeof(*runners)));
	CLEANUP(hashmap_deinit)
	struct hashmap programs =
		hashmap_make(sizeof(uint32_t), sizeof(uint32_t), HASHMAP_LIMIT_MAX);
	size_t count = 0, merged = 0;

	HASHMAP_FOREACH(const struct breakdown_row, row, &tasks->rows)
		must(hashmap_ensure(&programs, &row->key.group.values[1], NULL));
	HASHMAP_FOREACH(const struct breakdown_row, row, &tasks->rows)
		runners[count++] =
			(struct runner){ runner_name(report->query, &programs, &row->key.group),
					 row->tally };
	qsort(runners, count, sizeof(*runners), compare_runner_names);
	for (size_t i = 0; i < count; i++) {
		if (merged > 0 && streq(runners[merged - 1].name, runners[i].name))
			tally_add(&runners[merged - 1].tally, &runners[i].tally);
		else
			runners[merged++] = runners[i];
	}
	qsort(runners, merged, sizeof(*runners), compare_runners);
	report->runners = runners;
	report->n_runners = merged;
}

static int read_earlier(void *userdata, struct source *source, struct error *err)
{
	struct report *report = userdata;
	const struct coverage *coverage = &report->query->coverage;
	struct interval range = { coverage->since - (coverage->until - coverage->since),
				  coverage->since };
	int r = query_new_like(source, report->query, range, &report->earlier, err);

	return r < 0 ? r : samples_collect(report->earlier, NULL, 0, &report->earlier_sums, err);
}

static bool earlier_compares(const struct report *report)
{
	const struct coverage *now = &report->query->coverage, *then = &report->earlier->coverage;
	const struct event_summary *measure = report->earlier_sums.measure;

	/* Where only a day is left, it may also hold the hours that it would be compared with. */
	return measure && then->covered > 0 &&
	       (then->until <= now->since || then->resolution <= now->resolution) &&
	       ((report->sums.time_unit != 0 && report->earlier_sums.time_unit != 0) ||
		event_same_measure(&report->query->names, report->sums.measure,
				   &report->earlier->names, measure));
}

static int gather_earlier(struct report *report, struct error *err)
{
	int r = 0;

	if (report->earlier_errand && report->sums.measure)
		r = errand_finish(report->earlier_errand, err);
	else if (report->earlier_errand)
		errand_free(TAKE_PTR(report->earlier_errand));
	if (report->earlier && (r < 0 || !report->sums.measure || !earlier_compares(report)))
		query_free(TAKE_PTR(report->earlier));
	if (report->earlier && report->earlier->machines.count != report->query->machines.count)
		output_warn(
			report->call->out,
			"The hosts went from %u in the period before to %u, and cores are their sum.",
			report->earlier->machines.count, report->query->machines.count);
	return r;
}

/* One period's part in a comparison: cores, or else a share of the weight. */
struct side {
	struct tally tally;
	double amount;
	double exposure;
	double missing; /* the most that lost and throttled samples could add to `amount` */
};

static struct side side_of(const struct query *query, const struct sample_sums *sums,
			   const struct tally *tally, bool timed)
{
	const struct total_row *totals = &sums->measure->totals;
	struct losses losses = query_losses(query);
	double kept = timed ? (double)totals->busy_usec / USEC_PER_SEC : (double)totals->weight;
	struct side side = {
		.tally = *tally,
		.amount = timed ? tally->seconds : (double)tally->weight,
		.exposure = timed ? (double)query->coverage.covered : (double)sums->scope.weight,
		.missing = timed ? (double)losses.throttled * THROTTLE_SECONDS_MAX : 0,
	};

	if (losses_share(losses) >= NOTICEABLE_SHARE)
		side.missing += totals->count > 0
					? kept / (double)totals->count * (double)losses.lost
					: INFINITY;
	return side;
}

static double side_level(const struct side *side)
{
	return side->amount / side->exposure;
}

static bool sides_differ(const struct side *a, const struct side *b)
{
	return tally_differs(&a->tally, a->amount, a->exposure, &b->tally, b->amount, b->exposure);
}

struct change report_change(const struct report *report, const struct tally *now,
			    const struct tally *before)
{
	bool timed =
		!isnan(report->sums.scope.seconds) && !isnan(report->earlier_sums.scope.seconds);
	struct side late = side_of(report->query, &report->sums, now, timed);
	struct side early = side_of(report->earlier, &report->earlier_sums, before, timed);
	struct change change = { .ratio = side_level(&late) / side_level(&early) };
	struct side *low = change.ratio < 1 ? &late : &early, *high = low == &late ? &early : &late;

	if (!sides_differ(low, high))
		return change;
	/* Any of the missing samples may be the function's. Shares also fall by others' gains. */
	low->amount += low->missing;
	if (!timed) {
		low->exposure += low->missing;
		high->exposure += high->missing;
	}
	change.significant = side_level(low) < side_level(high) && sides_differ(low, high);
	change.blurred = !change.significant;
	return change;
}

static int find_whole_host(struct report *report, struct error *err)
{
	const struct coverage *coverage = &report->query->coverage;
	const struct stored_run *runs;
	size_t count;
	int r = source_runs(report->source, &runs, &count, err);

	report->whole_host = true;
	for (size_t i = 0; r >= 0 && i < count; i++)
		if (runs[i].run.kind != RUN_DAEMON && runs[i].start < coverage->until &&
		    runs[i].end > coverage->since)
			report->whole_host = false;
	return r;
}

/* ---- When no sample is selected ---- */

struct sight {
	struct report *report;
	struct query *query;
};

static bool is_selected(struct query *query, const struct row_context *context, uint32_t frame)
{
	return query_selects(query, context) && (query_match_frame(query, frame) & MATCH_ALL);
}

static int sight_block(void *userdata, const struct block *block, UNUSED struct error *err)
{
	const struct sight *sight = userdata;
	struct report *report = sight->report;
	struct query *query = sight->query;

	HASHMAP_FOREACH(const struct edge_row, row, &block->tables[TABLE_EDGES])
		report->in_branches |= is_selected(query, &row->context, row->from) ||
				       is_selected(query, &row->context, row->to);
	HASHMAP_FOREACH(const struct access_row, row, &block->tables[TABLE_ACCESSES])
		report->in_memory |= is_selected(query, &row->context, row->frame);
	HASHMAP_FOREACH(const struct instruction_row, row, &block->tables[TABLE_INSTRUCTIONS])
		if (is_selected(query, &row->context, row->frame))
			*(row->traits & INSTRUCTION_BRANCH ? &report->in_branches
							   : &report->in_memory) = true;
	return 0;
}

static int open_hardware(const struct report *report, struct source *source, struct query **ret,
			 struct error *err)
{
	struct selection selection = report->call->selection;

	/* --event is about the samples. */
	selection.filters[KEY_EVENT] = (struct filter){ 0 };
	return query_new(source, &selection, PANEL_TABLES, EVENTS_ALL, ret, err);
}

static int explain_no_samples(struct report *report, struct error *err)
{
	CLEANUP(query_freep) struct query *query = NULL;
	struct output *out = report->call->out;

	if (selection_has(&report->call->selection, KEY_SYMBOL) &&
	    report->query->coverage.n_blocks > 0) {
		int r = open_hardware(report, report->source, &query, err);

		if (r >= 0)
			r = query_scan(query, sight_block, &(struct sight){ report, query }, err);
		if (r < 0)
			return r;
	}
	if (report->in_branches || report->in_memory)
		output_warn(
			out,
			"No samples have that function on their stack, but other records name it: see %s%s%s.",
			report->in_branches ? "pmuctl branches" : "",
			report->in_branches && report->in_memory ? " and " : "",
			report->in_memory ? "pmuctl memory" : "");
	else if (report->call->verb->runs_command)
		output_warn(
			out,
			"No samples: the command ran too little to be sampled; time spent waiting does not count.");
	else
		warn_empty(out, report->query, "samples");
	return 0;
}

/* ---- Gathering ---- */

size_t report_room_for_rows(const struct report *report)
{
	size_t lines = report->call->out->terminal.lines;

	if (!option_value(report->call, "follow") || lines == SIZE_MAX)
		return SIZE_MAX;
	return MAX(lines, LINES_BESIDE_ROWS + 2) - LINES_BESIDE_ROWS;
}

/* Time alone runs down the screen, and otherwise across it. */
static size_t room_for_steps(const struct report *report)
{
	if (report->grouping.count == 1)
		return report_room_for_rows(report);
	return report->call->out->terminal.columns - CHART_MARGIN;
}

int report_open_over_time(struct invocation *call, struct source **ret_source, struct query **ret,
			  struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	int r = invocation_open_source(call, &source, err);

	call->selection.grouped |= KEY_BIT(KEY_TIME);
	if (r >= 0)
		r = query_new(source, &call->selection, TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED,
			      ret, err);
	if (r >= 0)
		*ret_source = TAKE_PTR(source);
	return r;
}

static int open_query(struct report *report, struct error *err)
{
	const struct invocation *call = report->call;
	enum event_choice choice =
		grouping_has(&report->grouping, KEY_EVENT) ? EVENTS_ALL : EVENTS_SAMPLED;
	int r = invocation_open_source(call, &report->source, err);

	if (r >= 0)
		r = query_new(report->source, &call->selection, TABLE_BIT(TABLE_SAMPLES), choice,
			      &report->query, err);
	if (r >= 0 && call->out->json_mode == JSON_OFF)
		report->query->steps = coverage_steps(&report->query->coverage,
						      MIN(room_for_steps(report), QUERY_STEPS_MAX));
	return r;
}

static bool ran_on_timer_only(const struct query *query)
{
	HASHMAP_FOREACH(const struct event_summary, event, &query->events)
		if (event->key.stream != STREAM_COUNTER &&
		    (event->key.stream != STREAM_CPU || event->key.unit != UNIT_NANOSECONDS))
			return false;
	return true;
}

static int read_hardware(void *userdata, struct source *source, struct error *err)
{
	struct report *report = userdata;
	int r = open_hardware(report, source, &report->hardware, err);

	return r < 0 ? r : query_narrow(report->hardware, err);
}

/* The period before and the hardware's rows each cost about half as much as the rest. */
static void send_errands(struct report *report)
{
	const struct query *query = report->query;
	bool ungrouped = report->grouping.count == 0;

	if (query->selection.since != INT64_MIN && query->coverage.covered > 0)
		report->earlier_errand = errand_new(report->source, read_earlier, report);
	if (ungrouped && report->call->out->json_mode == JSON_OFF && !ran_on_timer_only(query))
		report->hardware_errand = errand_new(report->source, read_hardware, report);
	/* Inlined calls need lines, as some keys do. */
	if (query->selection.inlined || !ungrouped)
		return;
	if (report->hardware_errand)
		errand_start(report->hardware_errand);
	if (report->earlier_errand)
		errand_start(report->earlier_errand);
}

int report_gather(struct report *report, struct error *err)
{
	static const struct grouping time = { .keys = { KEY_TIME }, .count = 1 };
	CLEANUP(breakdown_deinit)
	struct breakdown groups = breakdown_make(&report->grouping, false);
	CLEANUP(function_counter_deinit) struct function_counter counter = { 0 };
	struct breakdown stacks = { .functions = &counter };
	CLEANUP(breakdown_deinit) struct breakdown times = breakdown_make(&time, false);
	CLEANUP(breakdown_deinit) struct breakdown tasks = breakdown_make(&runner_keys, false);
	bool symbol = selection_has(&report->call->selection, KEY_SYMBOL) && !report->wants_tree;
	bool timeline = symbol || grouping_has(&report->grouping, KEY_TIME);
	struct breakdown *all[4];
	size_t count = 0;
	int r = open_query(report, err);

	if (r >= 0 && symbol)
		send_errands(report);
	report->stacks = breakdown_make(&report->grouping, true);
	if (report->grouping.count > 0)
		all[count++] = &groups;
	if (report->grouping.count == 0 || symbol)
		all[count++] = report->wants_tree ? &report->stacks : &stacks;
	if (timeline)
		all[count++] = &times;
	if (symbol)
		all[count++] = &tasks;
	if (r >= 0)
		r = samples_collect(report->query, all, count, &report->sums, err);
	if (r >= 0)
		r = functions_analyse(report->query, &counter, report->order, &report->functions,
				      err);
	if (r >= 0)
		r = build_times_gather(&report->builds, report->query, &report->grouping, err);
	if (r < 0)
		return r;
	report->groups = must(breakdown_sort(&groups, report->query));
	report->n_groups = groups.rows.count;
	if (report->sums.selected.samples == 0)
		r = explain_no_samples(report, err);
	warn_of_samples(report->call->out, report->query, &report->sums);
	if (timeline)
		gather_timeline(report, &times);
	if (r < 0 || !symbol)
		return r;
	gather_runners(report, &tasks);
	r = find_whole_host(report, err);
	return r < 0 ? r : gather_earlier(report, err);
}

/* ---- The first and the last line ---- */

void report_print_heading(const struct report *report)
{
	const struct sample_sums *sums = &report->sums;
	struct output *out = report->call->out;
	const char *text = output_format(out, "%s sample%s", format_count(sums->scope.samples).text,
					 sums->scope.samples == 1 ? "" : "s");

	if (sums->selected.samples != sums->scope.samples)
		text = output_format(out, "%s of %s", format_count(sums->selected.samples).text,
				     text);
	if (sums->judged > 0)
		text = output_format(out, "%s  %s whole stacks", text,
				     format_share((double)sums->whole, (double)sums->judged).text);
	if (sums->pruned.weight > 0)
		text = output_format(
			out, "%s  %s with callers pruned", text,
			format_share((double)sums->pruned.weight, (double)sums->any_frames.weight)
				.text);
	print_coverage(out, report->query, text);
}

static const char *shell_word(struct output *out, const char *text)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				    "0123456789_-+./:,@=";
	const char *quoted = "'";

	if (text[strspn(text, plain)] == '\0')
		return text;
	for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1)
		quoted = output_format(out, "%s%.*s'\\''", quoted, (int)(quote - text), text);
	return output_format(out, "%s%s'", quoted, text);
}

static bool carries_over(const char *option, bool new_symbol)
{
	static const char *const dropped[] = { "by", "sort", "limit", "no-pager", "quiet", "json" };

	for (size_t i = 0; i < ARRAY_SIZE(dropped); i++)
		if (streq(option, dropped[i]))
			return false;
	return !new_symbol || !streq(option, "symbol");
}

void report_print_next(const struct report *report, uint32_t function)
{
	const struct invocation *call = report->call;
	struct output *out = call->out;
	bool annotate = function == 0 && report->sums.self.weight > 0;
	const char *command = annotate ? "pmuctl annotate" : "pmuctl query";
	struct place place;

	if (!out->legend || call->verb != &verb_query || option_value(call, "follow"))
		return;
	for (size_t i = 0; i < call->n_options; i++) {
		const struct given_option *option = &call->options[i];

		if (carries_over(option->name, function != 0))
			command = output_format(out, "%s --%s%s%s", command, option->name,
						option->value[0] ? " " : "",
						shell_word(out, option->value));
	}
	place_describe(&report->query->names, function, &place);
	if (place.raw)
		place.label = demangle(place.raw, false, &place.symbol_room);
	if (function != 0)
		command =
			output_format(out, "%s --symbol %s", command, shell_word(out, place.label));
	else if (!annotate)
		command = output_format(out, "%s --by pid,comm", command);
	/* A command that had to be escaped would mean something else when typed. */
	if (!streq(output_fit(out, command, SIZE_MAX), command))
		return;
	output_newline(out);
	output_print(out, STYLE_FAINT, "Next: ");
	output_line(out, STYLE_PLAIN, "%s", command);
}
