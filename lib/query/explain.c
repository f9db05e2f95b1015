/* What a selection misses, why it came out empty, and what to try instead. */
#include <ctype.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "debuginfo/demangle.h"
#include "query/group.h"

#define SUGGESTIONS 3
#define COMPARED_MAX 64 /* bytes of a name that count towards its distance */

#define APPEND(line, format, ...) error_format(line, "%s" format, (line)->message, ##__VA_ARGS__)

struct suggestion {
	size_t distance;
	char name[120];
};

struct losses query_losses(const struct query *query)
{
	struct losses sum = { 0 };

	HASHMAP_FOREACH(const struct event_summary, event, &query->events)
		if (event->chosen)
			losses_add(&sum, losses_of(&event->totals));
	return sum;
}

static bool is_unknown(const struct query *query, const struct row_context *row, enum key key)
{
	if (key == KEY_CPU)
		return row->cpu == ID_UNKNOWN;
	return row->task == 0 || task_value(dictionary_task(query->segment.dictionary, row->task),
					    key) == (key_is_number(key) ? ID_UNKNOWN : 0);
}

static void count_unknown_rows(struct query *query, const struct hashmap *rows)
{
	HASHMAP_FOREACH(const struct row_context, row, rows) {
		/* A row's first sum, right after its key, is its count. */
		double count = (double)*(const uint64_t *)((const uint8_t *)row + rows->key_size);

		if (rows == &query->segment.block->outline &&
		    ((const struct outline_row *)row)->role != OUTLINE_ALL)
			continue;
		if (!query->segment.events[row->event].chosen ||
		    ((row->flags & ROW_IDLE) && !query->selection.idle))
			continue;
		query->records += count;
		for (enum key key = 0; key < ARRAY_SIZE(query->unknowns); key++)
			if (selection_has(&query->selection, key) && is_unknown(query, row, key))
				query->unknowns[key] += count;
	}
}

void query_count_unknowns(struct query *query, const struct block *block)
{
	bool filtered = false;

	for (enum key key = 0; key < ARRAY_SIZE(query->unknowns); key++)
		filtered |= selection_has(&query->selection, key);
	for (enum table table = TABLE_SAMPLES; filtered && table < N_TABLES; table++)
		count_unknown_rows(query, &block->tables[table]);
	if (filtered)
		count_unknown_rows(query, &block->outline);
}

/* Levenshtein's, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[COMPARED_MAX + 1], length = strnlen(b, COMPARED_MAX);

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 0; i < COMPARED_MAX && a[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced =
				diagonal + (tolower((uint8_t)a[i]) != tolower((uint8_t)b[j - 1]));

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

static void suggest(struct suggestion *best, const char *name, const char *wanted)
{
	struct suggestion fresh = { .distance = edit_distance(name, wanted) * 8 };

	/* "parse" is nearer to "json::parse" than to "pause". */
	if (strcasestr(name, wanted))
		fresh.distance /= 16;
	else if (fresh.distance > MAX(strlen(wanted) / 2, 2) * 8)
		return;
	snprintf(fresh.name, sizeof(fresh.name), "%.*s", (int)sizeof(fresh.name) - 1, name);
	for (size_t i = 0; i < SUGGESTIONS; i++)
		if (streq(best[i].name, fresh.name))
			return;
	for (size_t i = 0; i < SUGGESTIONS; i++) {
		struct suggestion displaced = best[i];

		if (displaced.name[0] != '\0' && displaced.distance <= fresh.distance)
			continue;
		best[i] = fresh;
		fresh = displaced;
	}
}

static void append_nearest(const struct query *query, struct error *line)
{
	struct suggestion best[SUGGESTIONS] = { 0 };
	struct demangled room;

	HASHMAP_FOREACH(const struct symbol_verdict, symbol, &query->symbols)
		suggest(best,
			demangle(dictionary_string(&query->names, symbol->name), false, &room),
			query->selection.filters[KEY_SYMBOL].values[0]);
	for (size_t i = 0; i < SUGGESTIONS && best[i].name[0] != '\0'; i++)
		APPEND(line, "%s%s", i == 0 ? " (nearest: " : ", ", best[i].name);
	if (best[0].name[0] != '\0')
		APPEND(line, ")");
}

static void append_filter(const struct query *query, enum key key, struct error *line)
{
	const struct filter *filter = &query->selection.filters[key];

	APPEND(line, "nothing matches");
	for (size_t i = 0; i < MIN(filter->count, SUGGESTIONS); i++)
		APPEND(line, " --%s %.80s", key_name(key), filter->values[i]);
}

static void append_events(const struct query *query, struct error *line)
{
	append_filter(query, KEY_EVENT, line);
	for (uint32_t i = 0; i < MIN(query->events.count, 8); i++) {
		const struct event_summary *event = hashmap_at(&query->events, i);

		APPEND(line, "%s%.60s", i == 0 ? " (recorded: " : ", ",
		       dictionary_string(&query->names, event->key.name));
	}
	APPEND(line, ")");
}

static bool missed(const struct query *query, enum key key)
{
	return selection_has(&query->selection, key) && !(query->hits & KEY_BIT(key));
}

static bool filters_hosts(const struct selection *selection)
{
	return selection_has(selection, KEY_HOSTNAME) || selection_has(selection, KEY_HOST) ||
	       selection_has(selection, KEY_LABEL);
}

static bool names_idle_loop(const struct selection *selection, enum key key)
{
	if (key == KEY_PID || key == KEY_TID)
		return selection_accepts_number(selection, key, 0);
	return key == KEY_COMM && startswith(selection->filters[key].values[0], "swapper");
}

static void append_missed(const struct query *query, enum key key, struct error *line)
{
	append_filter(query, key, line);
	if (key == KEY_SYMBOL)
		append_nearest(query, line);
	else if (key < ARRAY_SIZE(query->unknowns) && query->records > 0 &&
		 query->unknowns[key] >= query->records)
		APPEND(line, ", since these records name no %s", key_name(key));
	else if (names_idle_loop(&query->selection, key))
		APPEND(line, ", which is the idle loop: only imports keep it, for --idle");
}

static void append_row_cause(const struct query *query, struct error *line)
{
	if (!(query->hits & HIT_BUSY) || (query->saw_idle_match && !query->saw_selected)) {
		APPEND(line, "all are of the idle loop, which --idle shows");
		return;
	}
	if (!(query->hits & HIT_PRECISE)) {
		APPEND(line, "none has an exact address, which --precise asks for");
		return;
	}
	for (enum key key = 0; key < N_KEYS; key++) {
		if (missed(query, key)) {
			append_missed(query, key, line);
			return;
		}
	}
	APPEND(line, "none matches all of the selection");
}

static void append_host_cause(const struct query *query, struct error *line)
{
	for (enum key key = KEY_HOSTNAME; key <= KEY_LABEL; key++) {
		if (!missed(query, key))
			continue;
		append_filter(query, key, line);
		if (key == KEY_LABEL && !query->saw_labels)
			APPEND(line,
			       ", since no host has labels: they get them on the way to a fleet");
		return;
	}
	APPEND(line, "no host matches all of the selection%s",
	       query->selection.other_side ? ", apart from those of the other side" : "");
}

void query_explain_empty(const struct query *query, const char *what, bool utc, struct error *ret)
{
	const struct store_summary *summary = source_summary(query->source);
	const struct store_extent *all = &summary->all;
	const char *noun = source_noun(query->source);

	error_format(ret, "No %s: ", what);
	if (all->blocks == 0) {
		APPEND(ret, "the %s is empty%s", noun,
		       summary->running ? " until pmud closes its first window" : "");
		return;
	}
	if (query->selection.since >= all->end || query->selection.until <= all->start)
		APPEND(ret, "nothing was recorded in that range");
	else if (query->lacks_windows && query->events.count == 0)
		APPEND(ret, "that range no longer has the detail that this needs");
	else if (query->saw_hosts && !(query->hits & HIT_HOST))
		append_host_cause(query, ret);
	else if (query->events.count == 0 && filters_hosts(&query->selection))
		APPEND(ret, "no such host recorded anything in that range");
	else if (query->events.count == 0)
		APPEND(ret, "that range lies in a gap");
	else if (query->coverage.n_blocks == 0 && selection_has(&query->selection, KEY_EVENT))
		append_events(query, ret);
	else if (!query->saw_rows)
		APPEND(ret, "none were recorded");
	else
		append_row_cause(query, ret);
	APPEND(ret, ". The %s holds %s to %s.", noun,
	       format_timestamp(all->start / USEC_PER_SEC * USEC_PER_SEC, utc).text,
	       format_timestamp(all->end / USEC_PER_SEC * USEC_PER_SEC, utc).text);
}
