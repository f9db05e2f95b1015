#include "builds.h"

#include "query/site.h"
#include "report.h"

#define SHORT_ID 12

static int compare_sightings(const void *left, const void *right, void *names)
{
	const struct sighting *a = left, *b = right;

	return strcmp(path_base(dictionary_string(names, a->key.path)),
		      path_base(dictionary_string(names, b->key.path)))
		       ?: COMPARE(a->first.start, b->first.start)
		       ?: strcmp(dictionary_string(names, a->key.build),
				 dictionary_string(names, b->key.build));
}

static void add_row(struct text_table *table, json_object *rows, const struct dictionary *names,
		    const struct sighting *sighting)
{
	struct output *out = table->out;
	const char *build = dictionary_string(names, sighting->key.build);
	const char *path = dictionary_string(names, sighting->key.path);
	json_object *row = json_append_object(rows);

	json_set_text(row, "build", build);
	json_set_text(row, "binary", path);
	json_set_time(out, row, "first_seen", sighting->first.start);
	json_set_time(out, row, "last_seen", sighting->last.end);
	json_set_count(row, "samples", sighting->samples);
	table_cell(table, output_format(out, "%.*s", SHORT_ID, build));
	table_cell(table, format_time(out, "%F %T", sighting->first.start).text);
	table_cell(table, format_time(out, "%F %T", sighting->last.end).text);
	table_cell(table, format_count(sighting->samples).text);
	table_cell(table, path);
}

int builds_list(struct invocation *call, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	CLEANUP(query_freep) struct query *query = NULL;
	CLEANUP(hashmap_deinit) struct hashmap sightings = { 0 };
	CLEANUP(table_deinit) struct text_table table = { .out = call->out };
	size_t limit = SIZE_MAX;
	int r = option_limit(call, &limit, err);

	if (r >= 0)
		r = report_open_over_time(call, &source, &query, err);
	if (r >= 0)
		r = query_sightings(query, &sightings, err);
	if (r < 0)
		return r;

	AUTO_FREE struct sighting *sorted =
		must(sorted_entries(&sightings, compare_sightings, &query->names));

	if (sightings.count == 0)
		warn_empty(call->out, query, "builds");
	json_set_coverage(call->out, query);
	print_coverage(call->out, query, "");
	table_column(&table, COLUMN_WORD, "build");
	table_column(&table, COLUMN_WORD, "first seen");
	table_column(&table, COLUMN_WORD, "last seen");
	table_column(&table, COLUMN_NUMBER, "samples");
	table_column(&table, COLUMN_NAME, "binary");

	json_object *rows = json_set_array(call->out->json, "rows");

	for (size_t i = 0; i < MIN(sightings.count, limit); i++)
		add_row(&table, rows, &query->names, &sorted[i]);
	table_print(&table);
	return 0;
}

int build_times_gather(struct build_times *times, const struct query *query,
		       const struct grouping *grouping, struct error *err)
{
	struct selection selection = query->selection;

	if (!grouping_has(grouping, KEY_BUILD) ||
	    grouping->count > (grouping_has(grouping, KEY_BINARY) ? 2 : 1))
		return 0;
	/* The leaves of a binary's stacks lie in other binaries too. */
	selection.filters[KEY_BINARY] = selection.filters[KEY_BUILD] = (struct filter){ 0 };
	selection.grouped |= KEY_BIT(KEY_TIME);
	return query_new(query->source, &selection, TABLE_BIT(TABLE_SAMPLES), EVENTS_SAMPLED,
			 &times->query, err)
		       ?: query_sightings(times->query, &times->sightings, err);
}

void build_times_deinit(struct build_times *times)
{
	hashmap_deinit(&times->sightings);
	query_freep(&times->query);
}

struct build_seen build_times_find(const struct build_times *times, const struct query *query,
				   const struct grouping *grouping, const struct group *group)
{
	struct build_seen seen = { .time = { INT64_MAX, INT64_MIN } };
	uint32_t wanted[N_KEYS] = { 0 };
	uint64_t most = 0;

	for (size_t i = 0; i < grouping->count; i++)
		wanted[grouping->keys[i]] = dictionary_add_string(
			&times->query->names, dictionary_string(&query->names, group->values[i]));
	HASHMAP_FOREACH(const struct sighting, sighting, &times->sightings) {
		if (sighting->key.build != wanted[KEY_BUILD] ||
		    (wanted[KEY_BINARY] != 0 && sighting->key.path != wanted[KEY_BINARY]))
			continue;
		if (sighting->samples > most)
			seen.binary = dictionary_string(&times->query->names, sighting->key.path);
		most = MAX(most, sighting->samples);
		seen.time.start = MIN(seen.time.start, sighting->first.start);
		seen.time.end = MAX(seen.time.end, sighting->last.end);
	}
	return seen;
}
