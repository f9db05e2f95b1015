#include "fleet/setup.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/random.h>

/* A server expires each table when it gets to it, and counts must never lose their names. */
#define ENTRY_EXTRA_DAYS 3
/* As the server prints it. */
#define TTL_START "TTL toDateTime(day, 'UTC') + toIntervalDay("

static const char *const tables[] = { "counts", "objects", "functions", "frames",
				      "stacks", "tasks",   "events",    "hosts" };
#define N_FLEET_TABLES ARRAY_SIZE(tables)
#define COUNTS 0

struct server {
	struct fleet_client *client;
	const struct fleet_layout *layout;
	bool modern; /* has all that expiry and grants.sql use */
	bool has_fleet_table;
	const char *other_table; /* any other with one of our names */
	char *mismatch;          /* "NAME is ENGINE", of a table that does not fit the layout */
	uint32_t ttl_days[N_FLEET_TABLES];
	struct fleet_info info; /* zeroed if there is none yet */
};

struct servers {
	struct server *items;
	size_t count;
};

static void servers_deinit(struct servers *servers)
{
	for (size_t i = 0; servers->items && i < servers->count; i++)
		free(servers->items[i].mismatch);
	free(servers->items);
}

/* From the start of a day to its expiry. */
static uint32_t lifetime_days(size_t table, uint32_t keep_days)
{
	return 1 + keep_days + (table == COUNTS ? 0 : ENTRY_EXTRA_DAYS);
}

/* ---- Asking ---- */

/* The names in a query are identifiers, which are short. */
#define QUERY_SIZE 1024

static int read_number(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	*(uint64_t *)userdata = cursor_u64(row);
	return 0;
}

/* `format` is what follows SELECT in a query that gives one UInt64. */
PRINTF(4, 5)
static int ask(const struct server *server, uint64_t *ret, struct error *err, const char *format,
	       ...)
{
	char sql[QUERY_SIZE] = FLEET_SELECT ", ";
	size_t start = strlen(sql);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sql + start, sizeof(sql) - start, format, arguments);
	va_end(arguments);
	return fleet_select_system(server->client, sql, read_number, ret, err);
}

static char *read_text(struct cursor *row)
{
	uint64_t length = cursor_uleb(row);
	const char *text = cursor_take(row, length);

	return text ? strndup(text, length) : strdup("");
}

/* ---- Examining ---- */

static bool engine_fits(const struct fleet_layout *layout, const char *engine, bool holds_rows)
{
	if (holds_rows)
		return strstr(engine, "MergeTree") &&
		       !!startswith(engine, "Replicated") == layout->replicated;

	const char *cluster = startswith(engine, "Distributed('");
	const char *rest = cluster ? startswith(cluster, layout->cluster) : NULL;

	return rest && *rest == '\'';
}

static uint32_t ttl_days(const char *engine)
{
	const char *ttl = strstr(engine, TTL_START);

	return ttl ? strtoul(ttl + strlen(TTL_START), NULL, 10) : 0;
}

/* Whether the table may stay as it is. */
static bool note_table(struct server *server, const char *name, const char *engine)
{
	const struct fleet_layout *layout = server->layout;

	if (streq(name, "fleet")) {
		server->has_fleet_table = true;
		return engine_fits(layout, engine, true);
	}
	for (size_t i = 0; i < N_FLEET_TABLES; i++) {
		const char *suffix = startswith(name, tables[i]);
		bool local = suffix && streq(suffix, "_local");

		if (!suffix || (*suffix != '\0' && !local))
			continue;
		server->other_table = tables[i];
		if (!layout->cluster && local)
			return false;
		if (layout->cluster && !local)
			return engine_fits(layout, engine, false);
		server->ttl_days[i] = ttl_days(engine);
		return engine_fits(layout, engine, true);
	}
	return true;
}

static int read_table(void *userdata, struct cursor *row, struct error *err)
{
	struct server *server = userdata;
	AUTO_FREE char *name = read_text(row);
	AUTO_FREE char *engine = read_text(row);

	if (!name || !engine)
		return error_oom(err);
	if (note_table(server, name, engine) || server->mismatch)
		return 0;

	/* Of a Distributed table's arguments the first, its cluster, tells something. */
	int length = (int)strcspn(engine, startswith(engine, "Distributed(") ? "," : "( ");

	if (asprintf(&server->mismatch, "%s is %.*s%s", name, length, engine,
		     engine[length] == ',' ? ")" : "") >= 0)
		return 0;
	server->mismatch = NULL;
	return error_oom(err);
}

static int examine_tables(struct server *server, struct error *err)
{
	char sql[QUERY_SIZE];
	const char *url = fleet_client_url(server->client);
	const char *database = fleet_client_database(server->client);

	snprintf(sql, sizeof(sql),
		 FLEET_SELECT
		 ", name, engine_full FROM system.tables WHERE database = '%s' ORDER BY name",
		 database);

	int r = fleet_select_system(server->client, sql, read_table, server, err);

	if (r < 0)
		return r;
	/* Expiry would delete from it. */
	if (server->other_table && !server->has_fleet_table)
		return error_set(
			err, -EEXIST,
			"The database %s at %s has a table %s that is not pmud's; choose another with ?database=NAME",
			database, url, server->other_table);
	if (server->mismatch)
		return error_set(
			err, -EEXIST,
			"The database %s at %s has another layout (%s); give --cluster and --replicated as when it was created, or choose another with ?database=NAME",
			database, url, server->mismatch);
	if (server->has_fleet_table)
		r = fleet_describe(server->client, &server->info, err);
	return r == -ENOENT ? 0 : r;
}

static int examine_cluster(const struct server *server, size_t n_given, struct error *err)
{
	const char *url = fleet_client_url(server->client), *cluster = server->layout->cluster;
	uint64_t members = 0, shards = 0;
	int r = ask(server, &members, err, "count() FROM system.clusters WHERE cluster = '%s'",
		    cluster);

	if (r >= 0)
		r = ask(server, &shards, err,
			"uniqExact(shard_num) FROM system.clusters WHERE cluster = '%s'", cluster);
	if (r < 0)
		return r;
	if (members == 0)
		return error_set(err, -ENOENT,
				 "The server at %s has no cluster %s in its <remote_servers>", url,
				 cluster);
	if (server->layout->replicated)
		return 0;
	/* Nothing would keep them alike, and a query reads any one. */
	if (members > shards)
		return error_set(err, -EINVAL, "The cluster %s has replicas; add --replicated",
				 cluster);
	if (members != n_given)
		return error_set(
			err, -EINVAL,
			"The cluster %s has %" PRIu64
			" servers, not %zu; give --fleet URL once for each, or --replicated if it has ZooKeeper",
			cluster, members, n_given);
	return 0;
}

static int examine(struct server *server, size_t n_given, struct error *err)
{
	uint64_t modern = 0;
	int r = ask(server, &modern, err,
		    "count() FROM system.settings WHERE name = 'async_insert'");

	server->modern = modern > 0;
	if (r >= 0)
		r = examine_tables(server, err);
	return r >= 0 && server->layout->cluster ? examine_cluster(server, n_given, err) : r;
}

/* What all servers are to say. Where a run was cut short, the longer expiry loses nothing. */
static int agree(const struct fleet_setup *setup, const struct servers *servers,
		 struct fleet_outcome *outcome, struct error *err)
{
	struct fleet_info *info = &outcome->info;
	const struct server *first = NULL;

	for (size_t i = 0; i < servers->count; i++) {
		const struct server *server = &servers->items[i];

		if (!streq(fleet_client_database(server->client),
			   fleet_client_database(servers->items[0].client)))
			return error_set(err, -EINVAL, "Every --fleet must name the same database");
		if (server->info.version == 0)
			continue;
		first = first ?: server;
		if (server->info.id != first->info.id)
			return error_set(
				err, -EEXIST,
				"%s and %s hold different fleets; drop the database on one of them",
				fleet_client_url(first->client), fleet_client_url(server->client));
		info->id = server->info.id;
		info->keep_days = MAX(info->keep_days, server->info.keep_days);
	}
	outcome->created = !first;
	info->version = FLEET_SCHEMA_VERSION;
	info->keep_days = setup->keep_days ?: info->keep_days ?: FLEET_KEEP_DAYS_DEFAULT;
	if (!first && getrandom(&info->id, sizeof(info->id), 0) < 0)
		return error_set(err, negative_errno(), "Cannot choose the fleet's id: %m");
	return 0;
}

/* ---- Creating ---- */

static int create_tables(const struct server *server, struct error *err)
{
	const struct fleet_layout *layout = server->layout;
	int r = fleet_run(server->client, layout, err,
			  "CREATE DATABASE IF NOT EXISTS ${database}${on_cluster};");

	if (r >= 0)
		r = fleet_run_script(server->client, layout, FLEET_SCRIPT_TABLES, err);
	if (r >= 0 && layout->cluster)
		r = fleet_run_script(server->client, layout, FLEET_SCRIPT_CLUSTER, err);
	return r;
}

/* Two URLs may lead to one server, or one to a server that is not in the cluster. */
static int check_members(const struct server *server, size_t n_shards, struct error *err)
{
	const char *cluster = server->layout->cluster;
	uint64_t complete = 0;
	int r = ask(
		server, &complete, err,
		"count() FROM cluster('%s', 'system', 'tables') WHERE database = '%s' AND name = 'counts'",
		cluster, fleet_client_database(server->client));

	if (r < 0 || complete == n_shards)
		return r;
	return error_set(
		err, -ENOENT,
		"Only %" PRIu64
		" of the %zu servers of the cluster %s got the tables; give --fleet URL once for each",
		complete, n_shards, cluster);
}

static int write_info(const struct server *server, const struct fleet_info *info, struct error *err)
{
	if (server->info.version == info->version && server->info.keep_days == info->keep_days)
		return 0;
	return fleet_run(server->client, server->layout, err,
			 "INSERT INTO ${database}.fleet SELECT toUInt32(last + 1), %u, %" PRIu64
			 ", %u FROM (SELECT max(revision) AS last FROM ${database}.fleet);",
			 info->version, info->id, info->keep_days);
}

static bool create_roles(const struct server *server, const struct notifier *notifier)
{
	const char *url = fleet_client_url(server->client);
	struct error why;

	if (!server->modern)
		return false;
	if (fleet_run_script(server->client, server->layout, FLEET_SCRIPT_GRANTS, &why) >= 0)
		return true;
	notify(notifier,
	       "The roles at %s are not set up, which takes a user with access management. %s", url,
	       why.message);
	return false;
}

/* ---- Expiring ---- */

static int set_ttl(const struct server *server, size_t table, uint32_t days, struct error *err)
{
	if (server->ttl_days[table] == days)
		return 0;
	/* With these, neither expiry nor a change of it rewrites a part. */
	return fleet_run(server->client, server->layout, err,
			 "ALTER TABLE ${database}.%s${local}${on_cluster} MODIFY SETTING "
			 "ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1;"
			 "ALTER TABLE ${database}.%s${local}${on_cluster} MODIFY " TTL_START "%u);",
			 tables[table], tables[table], days);
}

/* Oldest first, by the server's clock. A replica may still list a day that it is about to drop. */
static int drop_days(const struct server *server, size_t table, uint32_t days, uint64_t *dropped,
		     struct error *err)
{
	const struct fleet_layout *layout = server->layout;
	char parts[QUERY_SIZE / 4] = "system.parts";
	uint64_t day = 0; /* as YYYYMMDD, which is also its partition's id */

	if (layout->replicated)
		snprintf(parts, sizeof(parts), "cluster('%s', 'system', 'parts')", layout->cluster);
	for (;; ++*dropped) {
		uint64_t last = day;
		int r = ask(server, &day, err,
			    "toUInt64(toYYYYMMDD(max_date)) AS day FROM %s "
			    "WHERE active AND database = '%s' AND table = '%s%s' AND day > %" PRIu64
			    " AND toUInt32(max_date) + %u <= intDiv(toUInt32(now()), 86400) "
			    "ORDER BY day LIMIT 1",
			    parts, fleet_client_database(server->client), tables[table],
			    layout->cluster ? "_local" : "", last, days);

		if (r < 0 || day <= last)
			return r;
		r = fleet_run(server->client, layout, err,
			      "ALTER TABLE ${database}.%s${local}${on_cluster} "
			      "DROP PARTITION ID '%" PRIu64 "';",
			      tables[table], day);
		if (r < 0)
			return r;
	}
}

/* Should this be cut short, no shard's counts may be left to outlive another shard's entries. */
static int expire(const struct servers *servers, struct fleet_outcome *outcome, struct error *err)
{
	uint32_t keep_days = outcome->info.keep_days;
	uint32_t before = servers->items[servers->count - 1].ttl_days[COUNTS];
	bool longer = before > 0 && before < lifetime_days(COUNTS, keep_days);
	int r = 0;

	for (size_t step = 0; r >= 0 && step < N_FLEET_TABLES; step++) {
		size_t table = longer ? N_FLEET_TABLES - 1 - step : step;
		uint32_t days = lifetime_days(table, keep_days);

		for (size_t i = 0; r >= 0 && i < servers->count; i++)
			r = outcome->expires_itself ? set_ttl(&servers->items[i], table, days, err)
						    : drop_days(&servers->items[i], table, days,
								&outcome->dropped_partitions, err);
	}
	return r;
}

static int apply(const struct fleet_setup *setup, const struct servers *servers,
		 struct fleet_outcome *outcome, struct error *err)
{
	const struct server *items = servers->items;
	int r = 0;

	for (size_t i = 0; r >= 0 && i < servers->count; i++)
		r = create_tables(&items[i], err);
	if (r >= 0 && setup->layout.cluster && !setup->layout.replicated)
		r = check_members(&items[0], servers->count, err);
	for (size_t i = 0; r >= 0 && i < servers->count; i++)
		r = write_info(&items[i], &outcome->info, err);
	if (r >= 0)
		r = expire(servers, outcome, err);
	for (size_t i = 0; r >= 0 && i < servers->count; i++) {
		outcome->has_roles &= create_roles(&items[i], setup->notifier);
		if (!outcome->created && !items[i].has_fleet_table)
			notify(setup->notifier,
			       "%s joins the fleet empty. If it replaces a shard, that shard's rows are lost; if it adds one, a block that is sent again may count twice.",
			       fleet_client_url(items[i].client));
	}
	return r;
}

int fleet_set_up(const struct fleet_setup *setup, struct fleet_outcome *ret, struct error *err)
{
	CLEANUP(servers_deinit)
	struct servers servers = { calloc(setup->n_clients, sizeof(struct server)),
				   setup->n_clients };
	struct fleet_outcome outcome = { .expires_itself = true, .has_roles = true };
	int r = servers.items ? 0 : error_oom(err);

	for (size_t i = 0; r >= 0 && i < servers.count; i++) {
		struct server *server = &servers.items[i];

		*server = (struct server){ .client = setup->clients[i], .layout = &setup->layout };
		r = examine(server, servers.count, err);
		outcome.expires_itself &= server->modern;
	}
	if (r >= 0)
		r = agree(setup, &servers, &outcome, err) ?: apply(setup, &servers, &outcome, err);
	if (r >= 0)
		*ret = outcome;
	return r;
}
