/* pmuctl status: whether the daemon runs, what it samples and why, and what the store holds. */
#include "base/clock.h"
#include "base/text.h"
#include "counters.h"
#include "executables.h"
#include "fleet.h"
#include "health.h"
#include "metrics.h"
#include "present.h"
#include "status-stores.h"
#include "verb.h"

#define LABEL_WIDTH 10

enum {
	FORMAT_TEXT,
	FORMAT_PROMETHEUS
};

static const char *const formats[] = { "text", "prometheus", NULL };

static void print_field(struct output *out, const char *label, const char *text)
{
	output_paragraph(out, STYLE_PLAIN, LABEL_WIDTH,
			 output_format(out, "%*s: %s", LABEL_WIDTH - 2, label, text));
}

/* A reason is a whole sentence, which may already name the event. */
static const char *describe_stream(struct output *out, json_object *stream)
{
	const char *event = health_text(stream, "event"), *reason = health_text(stream, "reason");

	if (!json_object_get_boolean(health_member(stream, "available", json_type_boolean)))
		return reason ?: "not available";
	if (event && reason && !strstr(reason, event))
		return output_format(out, "%s. %s", event, reason);
	return reason ?: event ?: "available";
}

/* Since the daemon started. */
static const char *describe_ends(struct output *out, json_object *ends)
{
	uint64_t judged = 0, whole = 0;
	const char *reasons = "";
	json_object_iter end;

	if (!ends)
		return "";
	json_object_object_foreachC(ends, end) {
		uint64_t count = json_object_get_uint64(end.val);

		if (streq(end.key, stack_end_name(STACK_UNCHECKED)) || count == 0)
			continue;
		judged += count;
		if (streq(end.key, stack_end_name(STACK_WHOLE)))
			whole = count;
		else
			reasons = output_format(out, "%s, %s %s", reasons, format_count(count).text,
						end.key);
	}
	if (judged == 0)
		return "";
	return output_format(out, "; %s incomplete%s",
			     format_share((double)(judged - whole), (double)judged).text, reasons);
}

static void print_streams(struct output *out, json_object *report)
{
	json_object *streams = health_member(report, "streams", json_type_array);
	json_object *stacks = health_member(report, "stacks", json_type_object);
	const char *method = health_text(stacks, "method"), *reason = health_text(stacks, "reason");
	const char *pace = health_text(health_member(report, "pace", json_type_object), "note");

	for (size_t i = 0; streams && i < json_object_array_length(streams); i++) {
		json_object *stream = json_object_array_get_idx(streams, i);

		print_field(out, health_text(stream, "stream") ?: "stream",
			    describe_stream(out, stream));
	}
	if (pace)
		print_field(out, "pace", pace);
	if (method)
		print_field(out, "stacks",
			    output_format(out, "%s%s",
					  reason ? output_format(out, "%s (%s)", method, reason)
						 : method,
					  describe_ends(out, health_member(stacks, "ends",
									   json_type_object))));
}

static void print_cost(struct output *out, json_object *report)
{
	json_object *cost = health_member(report, "cost", json_type_object);
	json_object *cpu = health_member(cost, "cpu_usec", json_type_int);
	json_object *memory = health_member(cost, "memory_bytes", json_type_int);
	int64_t elapsed = json_object_get_int64(health_member(cost, "elapsed_usec", json_type_int));
	const char *text = NULL;

	if (cpu && elapsed > 0)
		text = output_format(
			out, "%.2f%% of one core over %s",
			100 * json_object_get_double(cpu) / (double)elapsed,
			format_span(MAX(elapsed - elapsed % USEC_PER_SEC, USEC_PER_SEC)).text);
	if (memory)
		text = output_format(out, "%s%s%s of memory", text ?: "", text ? ", " : "",
				     format_size(json_object_get_uint64(memory)).text);
	if (text)
		print_field(out, "cost", text);
}

static void print_trouble(struct output *out, json_object *report)
{
	json_object *losses = health_member(report, "losses", json_type_object);
	json_object *notes = health_member(report, "notes", json_type_array);
	const char *text = NULL;

	if (losses) {
		json_object_iter loss;

		json_object_object_foreachC(losses, loss) {
			uint64_t count = json_object_get_uint64(loss.val);

			if (count > 0)
				text = output_format(out, "%s%s%s %s", text ?: "", text ? ", " : "",
						     loss.key, format_count(count).text);
		}
		print_field(out, "losses", text ?: "none but those in the table");
	}
	for (size_t i = 0; notes && i < json_object_array_length(notes); i++)
		print_field(out, "note",
			    json_object_get_string(json_object_array_get_idx(notes, i)) ?: "");
}

static bool is_sampled(const struct event_summary *event)
{
	return event->key.stream != STREAM_COUNTER;
}

static bool asked_for_precision(const struct event_summary *event)
{
	return event->totals.exact > 0 || event->totals.imprecise > 0;
}

static void print_events(struct output *out, const struct query *query)
{
	static const char *const counts[] = { "samples", "lost", "dropped idle", "overflowed" };
	CLEANUP(table_deinit) struct text_table table = { .out = out };
	bool any_precise = false;

	HASHMAP_FOREACH(const struct event_summary, event, &query->events)
		any_precise |= asked_for_precision(event);
	table_column(&table, COLUMN_NAME, "event");
	table_column(&table, COLUMN_WORD, "stream");
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		table_column(&table, COLUMN_NUMBER, counts[i]);
	if (any_precise)
		table_column(&table, COLUMN_NUMBER, "imprecise");
	HASHMAP_FOREACH(const struct event_summary, event, &query->events) {
		if (!is_sampled(event))
			continue;
		table_cell(&table, dictionary_string(&query->names, event->key.name));
		table_cell(&table, event->key.stream == STREAM_OTHER
					   ? "-"
					   : stream_name(event->key.stream));
		table_cell(&table, format_count(event->totals.count).text);
		table_cell(&table, format_count(event->totals.lost).text);
		table_cell(&table, format_count(event->totals.dropped).text);
		table_cell(&table, format_count(event->totals.overflowed).text);
		if (any_precise)
			table_cell(&table, asked_for_precision(event)
						   ? format_count(event->totals.imprecise).text
						   : "-");
	}
	table_print_panels(&table, 1);
}

static void print_tiers(struct output *out, const struct store_summary *summary)
{
	CLEANUP(table_deinit) struct text_table table = { .out = out };

	table_column(&table, COLUMN_WORD, "tier");
	table_column(&table, COLUMN_NAME, "since");
	table_column(&table, COLUMN_NAME, "until");
	table_column(&table, COLUMN_NUMBER, "blocks");
	table_column(&table, COLUMN_NUMBER, "size");
	for (enum tier tier = 0; tier < N_TIERS; tier++) {
		const struct store_extent *extent = &summary->tiers[tier];

		if (extent->blocks == 0)
			continue;
		table_cell(&table, tier_name(tier));
		table_cell(&table, format_time(out, "%F %T", extent->start).text);
		table_cell(&table, format_time(out, "%F %T", extent->end).text);
		table_cell(&table, format_count(extent->blocks).text);
		table_cell(&table, format_size(extent->bytes).text);
	}
	table_print_panels(&table, 1);
}

static void print_status(const struct invocation *call, const struct query *query,
			 const struct counter_report *counters, json_object *report)
{
	const struct store_summary *summary = source_summary(query->source);
	struct output *out = call->out;

	if (summary->running)
		output_line(out, STYLE_GOOD, "%s pmud is running", output_glyph(out, "●", "*"));
	else
		output_line(out, STYLE_STRONG, "%s pmud is not running%s",
			    output_glyph(out, "○", "*"), report ? "; this is its last report" : "");
	print_field(
		out, "store",
		output_format(out, "%s (%s)", call->store, format_size(summary->all.bytes).text));
	print_field(out, "holds",
		    summary->all.blocks > 0
			    ? format_range(out, summary->all.start, summary->all.end)
			    : "nothing yet");
	print_streams(out, report);
	print_cost(out, report);
	print_trouble(out, report);
	print_events(out, query);
	if (counters->counters.count > 0) {
		output_newline(out);
		print_counters(out, query, counters);
	}
	print_tiers(out, summary);
}

static void set_extent(struct output *out, json_object *object, const struct store_extent *extent)
{
	json_set(object, "since", NULL);
	json_set(object, "until", NULL);
	if (extent->blocks > 0) {
		json_set_time(out, object, "since", extent->start);
		json_set_time(out, object, "until", extent->end);
	}
	json_set_count(object, "bytes", extent->bytes);
	json_set_count(object, "blocks", extent->blocks);
}

static void set_event(json_object *row, const struct query *query,
		      const struct event_summary *event)
{
	json_set_text(row, "name", dictionary_string(&query->names, event->key.name));
	json_set_text(row, "stream", stream_name(event->key.stream));
	json_set_count(row, "samples", event->totals.count);
	json_set_count(row, "lost", event->totals.lost);
	json_set_count(row, "dropped", event->totals.dropped);
	json_set_count(row, "overflowed", event->totals.overflowed);
	json_set_count(row, "throttled", event->totals.throttled);
	json_set(row, "imprecise", NULL);
	if (asked_for_precision(event))
		json_set_count(row, "imprecise", event->totals.imprecise);
	json_set_count(row, "weight", event->totals.weight);
	json_set_text(row, "weight_unit", weight_unit_name(event->key.unit));
}

/* json-c parses bytes that are not UTF-8 and writes them back, so the report's texts need escaping.
 */
static void escape_texts(json_object *value)
{
	if (json_object_is_type(value, json_type_string)) {
		AUTO_FREE char *text = must(text_escape(json_object_get_string(value), TEXT_JSON));

		must(json_object_set_string(value, text) ? value : NULL);
	} else if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(value); i++)
			escape_texts(json_object_array_get_idx(value, i));
	} else if (json_object_is_type(value, json_type_object)) {
		json_object_iter member;

		json_object_object_foreachC(value, member)
			escape_texts(member.val);
	}
}

static void set_status(const struct invocation *call, const struct query *query,
		       const struct counter_report *counters, json_object *report)
{
	static const char *const parts[] = {
		"streams", "stacks", "pace", "cost", "losses", "notes"
	};
	const struct store_summary *summary = source_summary(query->source);
	struct output *out = call->out;
	json_object *rows;

	json_set_bool(out->json, "running", summary->running);
	json_set_text(out->json, "store", call->store);
	set_extent(out, out->json, &summary->all);
	rows = json_set_array(out->json, "events");
	HASHMAP_FOREACH(const struct event_summary, event, &query->events)
		if (is_sampled(event))
			set_event(json_append_object(rows), query, event);
	json_set_counters(out->json, query, counters, COUNTERS_IN_ALL);
	rows = json_set_array(out->json, "tiers");
	for (enum tier tier = 0; tier < N_TIERS; tier++) {
		if (summary->tiers[tier].blocks == 0)
			continue;

		json_object *row = json_append_object(rows);

		json_set_text(row, "name", tier_name(tier));
		set_extent(out, row, &summary->tiers[tier]);
	}
	escape_texts(report);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		json_set(out->json, parts[i],
			 json_object_get(json_object_object_get(report, parts[i])));
}

static int answer_metrics(struct output *out, struct source *source, struct error *err)
{
	CLEANUP(json_object_putp) json_object *report = NULL;
	int r = health_load(source, &report, err);

	if (r < 0)
		return r;
	metrics_print(out, source_summary(source), report);
	return 0;
}

static int answer_status(struct invocation *call, struct source *source, struct error *err)
{
	CLEANUP(query_freep) struct query *query = NULL;
	CLEANUP(json_object_putp) json_object *report = NULL;
	CLEANUP(counter_report_deinit) struct counter_report counters = { 0 };
	CLEANUP(executable_report_deinit) struct executable_report executables = { 0 };
	int r = query_new(source, &call->selection, 0, EVENTS_COUNTED, &query, err);

	if (r >= 0)
		r = query_counters(query, &counters, err);
	if (r >= 0)
		r = health_load(source, &report, err);
	if (r >= 0)
		r = executable_report_load(&executables, source, err);
	if (r < 0)
		return r;
	if (call->out->json_mode != JSON_OFF) {
		set_status(call, query, &counters, report);
		json_set_executables(call->out->json, &executables);
	} else {
		print_status(call, query, &counters, report);
		print_executables(call->out, &executables);
	}
	return 0;
}

static int run_status(struct invocation *call, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	struct store_list stores = { 0 };
	unsigned format = FORMAT_TEXT;
	int r = option_choice(call, "format", formats, &format, err);

	if (r < 0)
		return r;
	if (option_value(call, "fleet"))
		return fleet_status(call, err);
	if (format == FORMAT_PROMETHEUS && call->out->json_mode != JSON_OFF)
		return error_set(err, -EINVAL, "--format prometheus does not go with --json");
	r = store_list_read(&stores, call, "store", err);
	if (r >= 0 && stores.several && format == FORMAT_PROMETHEUS)
		return error_set(
			err, -EINVAL,
			"--format prometheus is of one store; name just its file with --store");
	if (r >= 0 && stores.several)
		return status_of_stores(call->out, &stores, err);
	if (r >= 0)
		r = invocation_open_source(call, &source, err);
	if (r < 0)
		return r;
	return format == FORMAT_PROMETHEUS ? answer_metrics(call->out, source, err)
					   : answer_status(call, source, err);
}

const struct verb verb_status = {
	.name = "status",
	.summary = "Show what pmud samples, its cost, and what the store holds",
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "format", 0, "FORMAT", "text, or prometheus for a textfile collector" },
			{ "quiet-after", 0, "SPAN",
			  "With --fleet: when a host counts as quiet (20min)" },
			{ 0 },
		},
	.run = run_status,
};
