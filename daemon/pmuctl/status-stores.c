#include "status-stores.h"

#include "present.h"

/* That of its newest blocks: a store may hold imports of others. */
static int find_host(struct output *out, struct source *source, const char **ret, struct error *err)
{
	const struct store_extent *all = &source_summary(source)->all;
	CLEANUP(query_freep) struct query *query = NULL;
	struct selection newest = SELECTION_ALL;

	newest.since = MAX(all->end, INT64_MIN + 1) - 1;

	int r = query_new(source, &newest, 0, EVENTS_ALL, &query, err);

	if (r < 0)
		return r;
	*ret = NULL;
	HASHMAP_FOREACH(const uint32_t, id, &query->hosts) {
		uint32_t name = dictionary_host(&query->names, *id)->hostname;

		if (name != 0)
			*ret = output_format(out, "%s", dictionary_string(&query->names, name));
	}
	return 0;
}

static void set_store(struct output *out, json_object *row, const char *path, const char *host,
		      const struct store_summary *summary)
{
	json_set_text(row, "store", path);
	json_set_text(row, "host", host);
	json_set_bool(row, "running", summary->running);
	json_set(row, "since", NULL);
	json_set(row, "until", NULL);
	if (summary->all.blocks > 0) {
		json_set_time(out, row, "since", summary->all.start);
		json_set_time(out, row, "until", summary->all.end);
	}
	json_set_count(row, "bytes", summary->all.bytes);
	json_set_count(row, "blocks", summary->all.blocks);
}

static void add_store(struct text_table *table, const char *path, const char *host,
		      const struct store_summary *summary)
{
	const struct store_extent *all = &summary->all;

	table_cell(table, path);
	table_cell(table, host ?: "-");
	table_cell(table, summary->running ? "yes" : "no");
	table_cell(table,
		   all->blocks > 0 ? format_time(table->out, "%F %R", all->start).text : "-");
	table_cell(table, all->blocks > 0 ? format_time(table->out, "%F %R", all->end).text : "-");
	table_cell(table, format_size(all->bytes).text);
}

int status_of_stores(struct output *out, const struct store_list *list, struct error *err)
{
	CLEANUP(table_deinit) struct text_table table = { .out = out };
	json_object *rows = json_set_array(out->json, "stores");

	table_column(&table, COLUMN_NAME, "store");
	table_column(&table, COLUMN_NAME, "host");
	table_column(&table, COLUMN_WORD, "running");
	table_column(&table, COLUMN_WORD, "since");
	table_column(&table, COLUMN_WORD, "until");
	table_column(&table, COLUMN_NUMBER, "size");
	for (size_t i = 0; i < list->count; i++) {
		CLEANUP(source_closep) struct source *source = NULL;
		const char *path = list->paths[i], *host = NULL;
		int r = source_open_store(path, &out->notifier, &source, err);

		if (r >= 0)
			r = find_host(out, source, &host, err);
		if (r < 0)
			return r;
		set_store(out, json_append_object(rows), path, host, source_summary(source));
		add_store(&table, path, host, source_summary(source));
	}
	table_print(&table);
	return 0;
}
