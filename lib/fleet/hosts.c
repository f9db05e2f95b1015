#include "fleet/hosts.h"

#include "fleet/scope.h"

/* A machine has a description for each kernel, set of labels and number of CPUs that it has had. */
struct descriptions {
	struct names *names;
	struct fleet_host *items;
	size_t count;
	size_t capacity;
};

void fleet_hosts_deinit(struct fleet_hosts *hosts)
{
	hashmap_deinit(&hosts->hosts);
	if (hosts->client)
		names_deinit(&hosts->names);
	fleet_client_freep(&hosts->client);
}

static int read_description(void *userdata, struct cursor *row, struct error *err)
{
	struct descriptions *descriptions = userdata;

	if (!ARRAY_RESERVE(descriptions->items, descriptions->capacity, descriptions->count + 1))
		return error_oom(err);

	struct fleet_host *item = &descriptions->items[descriptions->count++];

	item->host = names_refer(descriptions->names, KIND_HOST, cursor_u64(row));
	item->until = (int64_t)cursor_u64(row);
	item->until = MIN(item->until, UINT32_MAX * USEC_PER_SEC);
	item->received = cursor_u32(row) * USEC_PER_SEC;
	return 0;
}

static int merge_descriptions(struct fleet_hosts *hosts, const struct descriptions *descriptions,
			      struct error *err)
{
	for (size_t i = 0; i < descriptions->count; i++) {
		const struct fleet_host *item = &descriptions->items[i];
		const struct host *host = dictionary_host(&hosts->names.dictionary, item->host);
		struct fleet_machine key = { host->hostname, host->machine_id };
		struct fleet_host *machine = hashmap_ensure(&hosts->hosts, &key, NULL);

		if (!machine)
			return error_oom(err);
		if (item->until >= machine->until)
			machine->host = item->host;
		machine->until = MAX(machine->until, item->until);
		machine->received = MAX(machine->received, item->received);
	}
	return 0;
}

/* The span up to now, or up to the fleet's last block, and whatever lies in the future. */
static struct scope recent_scope(struct fleet_hosts *hosts, int64_t span)
{
	static const struct scan_needs everything;
	const struct fleet_extent *extent = &hosts->extent;

	return (struct scope){
		.names = &hosts->names,
		.needs = &everything,
		.range = { MIN(extent->time.end, extent->now * USEC_PER_SEC) - span,
			   extent->time.end },
		.snapshot = UINT32_MAX,
	};
}

static int list_hosts(struct fleet_hosts *hosts, struct error *err)
{
	static const struct scope_query query = {
		.columns = "host, max(end_usec) AS e, toUInt32(max(received)) AS r",
		.joined = "",
		.rows = "part = 'totals'",
		.rest = "GROUP BY host",
	};
	CLEANUP(scope_deinit) struct scope scope = recent_scope(hosts, FLEET_HOSTS_SPAN);
	struct descriptions descriptions = { .names = &hosts->names };
	int r = scope_choose(&scope, err)
			?: scope_select(&scope, &query, read_description, &descriptions, err)
			?: names_complete(&hosts->names, scope.days, err)
			?: merge_descriptions(hosts, &descriptions, err);

	free(descriptions.items);
	return r;
}

static int read_count(void *userdata, struct cursor *row, UNUSED struct error *err)
{
	uint64_t *most = userdata, count = cursor_u64(row);

	*most = MAX(*most, count);
	return 0;
}

/* A block replaces itself only on its own shard, which changes when shards are added. */
static int count_doubled(struct fleet_hosts *hosts, struct error *err)
{
	static const struct scope_query query = {
		.columns = "toUInt64(count() - uniqExact(block)) AS n",
		.joined = "",
		.rows = "part = 'totals'",
		.rest = "GROUP BY event",
	};
	CLEANUP(scope_deinit) struct scope scope = recent_scope(hosts, USEC_PER_DAY);

	return scope_choose(&scope, err)
		       ?: scope_select(&scope, &query, read_count, &hosts->doubled, err);
}

int fleet_hosts_load(struct fleet_hosts *hosts, const struct fleet_address *address,
		     struct error *err)
{
	int r = fleet_client_new(address, &hosts->client, err);

	if (r < 0)
		return r;
	names_init(&hosts->names, hosts->client);
	hosts->hosts = hashmap_make(sizeof(struct fleet_machine), sizeof(struct fleet_host),
				    HASHMAP_LIMIT_MAX);
	r = fleet_measure(hosts->client, &hosts->extent, err);
	if (r < 0 || hosts->extent.time.end == 0)
		return r;
	return list_hosts(hosts, err) ?: count_doubled(hosts, err);
}
