#include "present.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "query/place.h"

struct formatted format_count(uint64_t count)
{
	struct formatted result = { 0 };
	char digits[24], *at = result.text;
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < length; i++) {
		if (i > 0 && (length - i) % 3 == 0)
			*at++ = ',';
		*at++ = digits[i];
	}
	return result;
}

struct formatted format_share(double part, double whole)
{
	struct formatted result;
	double percent = whole > 0 ? 100 * part / whole : NAN;

	if (isnan(percent))
		return (struct formatted){ "-" };
	if (percent > 0 && percent < 0.05)
		return (struct formatted){ "<0.1%" };
	/* Only all of it is 100%. */
	snprintf(result.text, sizeof(result.text), "%.1f%%",
		 part < whole ? MIN(percent, 99.9) : percent);
	return result;
}

struct formatted format_cores(double cores)
{
	struct formatted result;

	if (!isfinite(cores))
		return (struct formatted){ "-" };
	if (cores > 0 && cores < 0.005)
		return (struct formatted){ "<0.01" };
	snprintf(result.text, sizeof(result.text), "%.*f", cores < 10 ? 2 : 1, cores);
	return result;
}

struct formatted format_time(const struct output *out, const char *format, int64_t usec)
{
	struct formatted result = { "?" };
	time_t seconds = usec / USEC_PER_SEC;
	struct tm parts;

	tzset();
	if (!(out->utc ? gmtime_r : localtime_r)(&seconds, &parts))
		return result;
	if (out->utc)
		parts.tm_zone = "UTC";
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	strftime(result.text, sizeof(result.text), format, &parts);
#pragma GCC diagnostic pop
	return result;
}

const char *format_range(struct output *out, int64_t since, int64_t until)
{
	const char *clock = until - since < 10 * USEC_PER_MINUTE ? "%T" : "%R";
	struct formatted day = format_time(out, "%a %F", since);
	struct formatted zone = format_time(out, "%Z", since);
	struct formatted last_day = format_time(out, "%a %F", until);
	struct formatted last_zone = format_time(out, "%Z", until);
	const char *start =
		output_format(out, "%s %s", day.text, format_time(out, clock, since).text);
	const char *end =
		output_format(out, "%s %s", format_time(out, clock, until).text, last_zone.text);

	if (!streq(zone.text, last_zone.text))
		return output_format(out, "%s %s to %s %s", start, zone.text, last_day.text, end);
	if (!streq(day.text, last_day.text))
		return output_format(out, "%s to %s %s", start, last_day.text, end);
	return output_format(out, "%s%s%s", start, output_glyph(out, "–", "-"), end);
}

void json_set_time(const struct output *out, json_object *object, const char *key, int64_t usec)
{
	json_set_text(object, key, format_timestamp(usec, out->utc).text);
}

/* ---- Places and groups ---- */

/* The base name, or the path if another source file has that name too. */
static const char *short_file(const struct query *query, const char *path)
{
	HASHMAP_FOREACH(const struct frame, other, &query->names.entries[KIND_FRAME])
		if (other->file != 0 &&
		    paths_look_alike(path, dictionary_string(&query->names, other->file)))
			return path;
	return path_base(path);
}

const char *place_label(struct output *out, const struct query *query, uint32_t frame)
{
	struct place place;

	place_describe(&query->names, frame, &place);
	if (place.file)
		return output_format(out, "%s (%s)", place.label, short_file(query, place.file));
	return output_format(out, "%s", place.label);
}

bool paths_look_alike(const char *a, const char *b)
{
	return streq(path_base(a), path_base(b)) && !streq(a, b);
}

const char *place_binary(const struct query *query, uint32_t frame)
{
	const struct dictionary *names = &query->names;
	uint32_t path = dictionary_object(names, dictionary_frame(names, frame)->object)->path;
	const char *text = dictionary_string(names, path);

	if (path == 0)
		return "-";
	HASHMAP_FOREACH(const struct object, other, &names->entries[KIND_OBJECT])
		if (other->path != path &&
		    paths_look_alike(text, dictionary_string(names, other->path)))
			return text;
	return path_base(text);
}

void json_set_place(json_object *object, const struct query *query, uint32_t frame)
{
	struct place place;
	char offset[24];

	place_describe(&query->names, frame, &place);
	snprintf(offset, sizeof(offset), "0x%" PRIx64, place.offset);
	json_set_text(object, "symbol", place.symbol);
	if (place.symbol != place.raw)
		json_set_text(object, "raw_symbol", place.raw);
	json_set_text(object, "binary", place.binary);
	if (place.file)
		json_set_text(object, "file", place.file);
	json_set_text(object, "build_id", place.build_id);
	json_set_text(object, "offset", place.has_offset ? offset : NULL);
	if (place.has_offset && place.file_offset)
		json_set_bool(object, "file_offset", true);
}

static void json_set_line(json_object *object, const struct query *query, uint32_t id)
{
	const struct frame *line = dictionary_frame(&query->names, id);

	json_set(object, "file", NULL);
	json_set(object, "line", NULL);
	if (id == 0)
		return;
	json_set_text(object, "file", dictionary_string(&query->names, line->file));
	json_set_count(object, "line", line->line);
}

void json_set_group(const struct output *out, json_object *object, const struct query *query,
		    const struct grouping *grouping, const struct group *group)
{
	for (size_t i = 0; i < grouping->count; i++) {
		enum key key = grouping->keys[i];
		uint32_t value = group->values[i];

		if (key == KEY_SYMBOL)
			json_set_place(object, query, value);
		else if (key == KEY_LINE)
			json_set_line(object, query, value);
		else if (key == KEY_TIME)
			json_set_time(out, object, "time", steps_time(&query->steps, value));
		else if (value == (key_is_number(key) ? ID_UNKNOWN : 0))
			json_set(object, key_name(key), NULL);
		else if (key_is_number(key))
			json_set_count(object, key_name(key), value);
		else
			json_set_text(object, key_name(key),
				      dictionary_string(&query->names, value));
	}
}

void table_group_columns(struct text_table *table, const struct grouping *grouping)
{
	for (size_t i = 0; i < grouping->count; i++) {
		enum key key = grouping->keys[i];
		enum column_kind kind = key == KEY_TIME ? COLUMN_WORD : COLUMN_NAME;

		table_column(table, key_is_number(key) ? COLUMN_NUMBER : kind, key_name(key));
	}
}

static const char *value_text(struct output *out, const struct query *query, enum key key,
			      uint32_t value)
{
	if (key == KEY_SYMBOL)
		return place_label(out, query, value);
	if (key == KEY_TIME)
		return output_format(
			out, "%s",
			format_time(out, "%F %T", steps_time(&query->steps, value)).text);
	if (value == (key_is_number(key) ? ID_UNKNOWN : 0))
		return "-";
	if (key == KEY_LINE) {
		const struct frame *line = dictionary_frame(&query->names, value);

		return output_format(
			out, "%s:%" PRIu32,
			short_file(query, dictionary_string(&query->names, line->file)),
			line->line);
	}
	if (key_is_number(key))
		return output_format(out, "%" PRIu32, value);
	return dictionary_string(&query->names, value);
}

void table_group_cells(struct text_table *table, const struct query *query,
		       const struct grouping *grouping, const struct group *group)
{
	for (size_t i = 0; i < grouping->count; i++)
		table_cell(table,
			   value_text(table->out, query, grouping->keys[i], group->values[i]));
}

/* ---- What an answer covers ---- */

/* One host's events of a stream stay in the order in which they were recorded. */
static int compare_events(const void *left, const void *right, void *userdata)
{
	const struct query *query = userdata;
	uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
	const struct event_summary *a = hashmap_at(&query->events, i),
				   *b = hashmap_at(&query->events, j);
	int by_name = strcmp(dictionary_string(&query->names, a->key.name),
			     dictionary_string(&query->names, b->key.name));

	return COMPARE(a->key.stream, b->key.stream)
		       ?: query->machines.count > 1 ? by_name
						    : COMPARE(i, j);
}

static const char *join_events(struct output *out, const struct query *query, uint64_t min_samples)
{
	AUTO_FREE uint32_t *order = must(calloc(query->events.count + 1, sizeof(*order)));
	const char *text = NULL;

	for (uint32_t i = 0; i < query->events.count; i++)
		order[i] = i;
	qsort_r(order, query->events.count, sizeof(*order), compare_events, (void *)query);
	for (uint32_t i = 0; i < query->events.count; i++) {
		const struct event_summary *event = hashmap_at(&query->events, order[i]);
		const char *name = dictionary_string(&query->names, event->key.name);

		if (event->chosen && event->totals.count >= min_samples)
			text = output_format(out, "%s%s%s", text ?: "", text ? " + " : "", name);
	}
	return text;
}

const char *chosen_events(struct output *out, const struct query *query)
{
	return join_events(out, query, 1) ?: join_events(out, query, 0);
}

void json_set_coverage(struct output *out, const struct query *query)
{
	const struct coverage *coverage = &query->coverage;
	json_object *gaps;

	json_set_text(out->json, "event", chosen_events(out, query));
	json_set_count(out->json, "hosts", query->machines.count);
	json_set(out->json, "since", NULL);
	json_set(out->json, "until", NULL);
	json_set(out->json, "resolution", NULL);
	if (coverage->n_blocks > 0) {
		json_set_time(out, out->json, "since", coverage->since);
		json_set_time(out, out->json, "until", coverage->until);
		json_set_real(out->json, "resolution", (double)coverage->resolution / USEC_PER_SEC);
	}
	gaps = json_set_array(out->json, "gaps");
	for (size_t i = 0; i < coverage->n_gaps; i++) {
		json_object *gap = json_append_object(gaps);

		json_set_time(out, gap, "since", coverage->gaps[i].start);
		json_set_time(out, gap, "until", coverage->gaps[i].end);
	}
}

const char *describe_hosts(struct output *out, const struct query *query)
{
	uint32_t name = 0;

	if (query->machines.count > 1)
		return output_format(out, "%s hosts  ", format_count(query->machines.count).text);
	HASHMAP_FOREACH(const uint32_t, host, &query->hosts)
		name = name ?: dictionary_host(&query->names, *host)->hostname;
	return name != 0 ? output_format(out, "%s  ", dictionary_string(&query->names, name)) : "";
}

static const char *describe_rate(struct output *out, const struct query *query)
{
	uint32_t frequency = 0;

	HASHMAP_FOREACH(const struct event_summary, event, &query->events) {
		if (!event->chosen)
			continue;
		if (event->frequency == 0 || (frequency != 0 && event->frequency != frequency))
			return "";
		frequency = event->frequency;
	}
	return output_format(out, ", %" PRIu32 " Hz", frequency);
}

void print_coverage(struct output *out, const struct query *query, const char *more)
{
	const struct coverage *coverage = &query->coverage;
	const char *span, *events;
	int64_t missing = 0;

	if (!out->legend || coverage->n_blocks == 0)
		return;
	for (size_t i = 0; i < coverage->n_gaps; i++)
		missing += coverage->gaps[i].end - coverage->gaps[i].start;
	span = output_format(out, "%s%s", describe_hosts(out, query),
			     format_range(out, coverage->since, coverage->until));
	if (missing > 0)
		span = output_format(out, "%s (%s not recorded)", span, format_span(missing).text);
	if (coverage->resolution >= tier_period(TIER_FIVE_MINUTES))
		span = output_format(out, "%s in blocks of %s", span,
				     format_span(coverage->resolution).text);
	events = output_format(out, "%s%s%s%s", chosen_events(out, query),
			       describe_rate(out, query), more[0] != '\0' ? "  " : "", more);
	if (text_columns(span) + 2 + text_columns(events) <= MIN(out->terminal.columns, 120)) {
		output_line(out, STYLE_FAINT, "%s  %s", span, events);
	} else {
		output_paragraph(out, STYLE_FAINT, 0, span);
		output_paragraph(out, STYLE_FAINT, 0, events);
	}
}

void warn_empty(struct output *out, const struct query *query, const char *what)
{
	struct error line;

	query_explain_empty(query, what, out->utc, &line);
	output_warn(out, "%s", line.message);
}

static void warn_of_lossy_steps(struct output *out, const struct query *query)
{
	struct losses worst = { 0 };
	uint32_t when = 0;

	for (uint32_t i = 0; i < query->steps.count; i++) {
		struct losses step = coverage_losses_in_step(&query->coverage, &query->steps, i);

		if (losses_share(step) > losses_share(worst)) {
			worst = step;
			when = i;
		}
	}
	if (losses_share(worst) >= NOTICEABLE_SHARE)
		output_warn(
			out,
			"Up to %s of a step's samples were lost, most at %s; a dip there may not be real.",
			format_share(losses_share(worst), 1).text,
			format_time(out, "%F %T", steps_time(&query->steps, when)).text);
}

void tell_of_losses(struct output *out, struct losses losses)
{
	json_set_count(out->json, "lost", losses.lost);
	json_set_count(out->json, "throttled", losses.throttled);
	if (losses_share(losses) >= NOTICEABLE_SHARE)
		output_warn(
			out,
			"%s samples (%s) were lost while recording, so counts and cores are too low, and shares may be skewed.",
			format_count(losses.lost).text, format_share(losses_share(losses), 1).text);
	if (losses.throttled > 0)
		output_warn(
			out,
			"The kernel throttled sampling %s time%s, so counts may be too low; a lower frequency avoids that.",
			format_count(losses.throttled).text, losses.throttled == 1 ? "" : "s");
}

void tell_of_missing(struct output *out, const struct query *query)
{
	struct losses losses = query_losses(query);

	tell_of_losses(out, losses);
	if (losses.lost > 0 && query->steps.count > 1 &&
	    (query->selection.grouped & KEY_BIT(KEY_TIME)))
		warn_of_lossy_steps(out, query);
	/* To be in no unit or container is a fact; to have no pid or uid is a gap in the record. */
	for (enum key key = 0; key_is_number(key); key++)
		if (query->unknowns[key] < query->records &&
		    query->unknowns[key] >= NOTICEABLE_SHARE * query->records)
			output_warn(out, "%s of the records name no %s, so --%s leaves them out.",
				    format_share(query->unknowns[key], query->records).text,
				    key_name(key), key_name(key));
}
