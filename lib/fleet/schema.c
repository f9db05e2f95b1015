#include "fleet/schema.h"

#include <stdarg.h>

#include "fleet-sql.h"

static int read_info(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	struct fleet_info *info = userdata;

	info->version = cursor_u32(row);
	info->id = cursor_u64(row);
	info->keep_days = cursor_u32(row);
	return 0;
}

int fleet_describe(struct fleet_client *client, struct fleet_info *ret, struct error *err)
{
	struct fleet_info info = { 0 };
	int r = fleet_select(client,
			     FLEET_SELECT ", version, id, keep_days FROM fleet "
					  "ORDER BY revision DESC, id, keep_days DESC LIMIT 1",
			     NULL, 0, read_info, &info, err);

	if (r < 0)
		return r;
	if (info.version == 0)
		return error_set(
			err, -ENOENT,
			"The database %s at %s is not fully set up; run `pmuctl push --init`",
			fleet_client_database(client), fleet_client_url(client));
	if (info.version > FLEET_SCHEMA_VERSION)
		return error_set(
			err, -EPROTONOSUPPORT,
			"The fleet at %s has tables of version %u, and this pmuctl knows only %u; upgrade it",
			fleet_client_url(client), info.version, FLEET_SCHEMA_VERSION);
	*ret = info;
	return 0;
}

/* `word` is what follows a "${". False if it is none of ours. */
static bool print_word(struct buffer *sql, const char *word, const char *database,
		       const struct fleet_layout *layout)
{
	/* Without ZooKeeper there is no ON CLUSTER, and engines take no path. */
	const struct {
		const char *word;
		bool applies;
		const char *before, *name, *after;
	} words[] = {
		{ "database}", true, "", database, "" },
		{ "cluster}", layout->cluster, "", layout->cluster, "" },
		{ "local}", layout->cluster, "_local", "", "" },
		{ "on_cluster}", layout->replicated, " ON CLUSTER `", layout->cluster, "`" },
		{ "replicated}", layout->replicated, "Replicated", "", "" },
		{ "replica}", layout->replicated, "'/clickhouse/tables/{shard}/", database,
		  "/{table}', '{replica}'" },
		{ "replica_and}", layout->replicated, "'/clickhouse/tables/{shard}/", database,
		  "/{table}', '{replica}', " },
		{ "replica_of_all}", layout->replicated, "'/clickhouse/tables/all/", database,
		  "/{table}', '{shard}-{replica}'" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!startswith(word, words[i].word))
			continue;
		if (words[i].applies)
			buffer_print(sql, "%s%s%s", words[i].before, words[i].name, words[i].after);
		return true;
	}
	return false;
}

static int run_text(struct fleet_client *client, const struct fleet_layout *layout,
		    const char *text, struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer sql = { 0 };
	int r = 0;

	for (const char *at = text; r >= 0 && *at != '\0'; at++) {
		if (startswith(at, "--")) {
			at += strcspn(at, "\n") - 1;
		} else if (startswith(at, "${") &&
			   print_word(&sql, at + 2, fleet_client_database(client), layout)) {
			at += strcspn(at, "}");
		} else if (*at == ';') {
			r = sql.failed ? error_oom(err)
				       : fleet_execute(client, buffer_text(&sql), false, err);
			sql.size = 0;
		} else {
			buffer_print(&sql, "%c", *at);
		}
	}
	return r;
}

int fleet_run_script(struct fleet_client *client, const struct fleet_layout *layout,
		     enum fleet_script script, struct error *err)
{
	static const char *const scripts[] = {
		[FLEET_SCRIPT_TABLES] = SQL_TABLES,
		[FLEET_SCRIPT_CLUSTER] = SQL_CLUSTER,
		[FLEET_SCRIPT_GRANTS] = SQL_GRANTS,
	};

	return run_text(client, layout, scripts[script], err);
}

int fleet_run(struct fleet_client *client, const struct fleet_layout *layout, struct error *err,
	      const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return text ? run_text(client, layout, text, err) : error_oom(err);
}
