#include "push-init.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/parse.h"
#include "fleet/setup.h"
#include "json.h"
#include "sections.h"

struct clients {
	struct fleet_client **items;
	size_t count;
};

static void clients_deinit(struct clients *clients)
{
	for (size_t i = 0; i < clients->count; i++)
		fleet_client_free(clients->items[i]);
	free(clients->items);
}

static int add_client(struct clients *clients, const struct fleet_address *address, const char *url,
		      struct error *err)
{
	struct fleet_address own = *address;

	own.url = url;

	int r = fleet_client_new(&own, &clients->items[clients->count], err);

	if (r < 0)
		return r;
	url = fleet_client_url(clients->items[clients->count++]);
	for (size_t i = 0; i + 1 < clients->count; i++)
		if (streq(fleet_client_url(clients->items[i]), url))
			return error_set(err, -EINVAL, "--fleet names %s twice", url);
	return 0;
}

static int read_clients(const struct invocation *call, const struct fleet_address *address,
			struct clients *clients, struct error *err)
{
	int r = 0;

	clients->items = must(calloc(call->n_options + 1, sizeof(struct fleet_client *)));
	for (size_t i = 0; r >= 0 && i < call->n_options; i++)
		if (streq(call->options[i].name, "fleet"))
			r = add_client(clients, address, call->options[i].value, err);
	return r < 0 || clients->count > 0 ? r : add_client(clients, address, address->url, err);
}

static int read_keep(const struct invocation *call, uint32_t *days, struct error *err)
{
	const char *text = option_value(call, "keep");
	int64_t usec;

	if (!text)
		return 0;

	int r = parse_span(text, &usec, err);

	if (r < 0)
		return error_set(err, r, "--keep: %s", err->message);
	if (usec <= 0 || usec % USEC_PER_DAY != 0 || usec / USEC_PER_DAY > FLEET_KEEP_DAYS_MAX)
		return error_set(err, -ERANGE, "--keep: Give whole days, from 1d to %dd",
				 FLEET_KEEP_DAYS_MAX);
	*days = usec / USEC_PER_DAY;
	return 0;
}

static int check_layout(const struct fleet_layout *layout, size_t n_servers, struct error *err)
{
	if (layout->cluster && !fleet_is_identifier(layout->cluster))
		return error_set(err, -EINVAL, "--cluster: Give a name of letters, digits and _");
	if (layout->replicated && !layout->cluster)
		return error_set(err, -EINVAL, "--replicated needs --cluster NAME");
	if (n_servers > 1 && !layout->cluster)
		return error_set(err, -EINVAL, "More than one --fleet needs --cluster NAME");
	if (n_servers > 1 && layout->replicated)
		return error_set(
			err, -EINVAL,
			"With --replicated give one --fleet; that server tells the others");
	return 0;
}

static void set_outcome(struct output *out, const struct fleet_setup *setup,
			const struct fleet_outcome *outcome)
{
	json_set_text(out->json, "database", fleet_client_database(setup->clients[0]));
	json_set_text(out->json, "fleet_id", output_format(out, "%016" PRIx64, outcome->info.id));
	json_set_count(out->json, "schema_version", outcome->info.version);
	json_set_bool(out->json, "created", outcome->created);
	json_set_text(out->json, "cluster", setup->layout.cluster);
	json_set_bool(out->json, "replicated", setup->layout.replicated);
	json_set_count(out->json, "keep_days", outcome->info.keep_days);
	json_set_bool(out->json, "expires_itself", outcome->expires_itself);
	json_set_count(out->json, "dropped_partitions", outcome->dropped_partitions);
	json_set_bool(out->json, "roles", outcome->has_roles);
}

static void print_outcome(struct output *out, const struct fleet_setup *setup,
			  const struct fleet_outcome *outcome)
{
	const char *database = fleet_client_database(setup->clients[0]);
	const char *cluster = setup->layout.cluster;

	output_line(out, STYLE_PLAIN, "%s the database %s %s %s. It keeps %s.",
		    outcome->created ? "Created" : "Checked", database,
		    cluster ? "on the cluster" : "at",
		    cluster ?: fleet_client_url(setup->clients[0]),
		    format_amount(out, outcome->info.keep_days, "day", "days"));
	if (outcome->has_roles)
		output_line(out, STYLE_PLAIN,
			    "Grant the role %s_host to hosts, and %s_reader to people.", database,
			    database);
	if (outcome->dropped_partitions > 0)
		output_line(out, STYLE_PLAIN, "Dropped %s.",
			    format_amount(out, outcome->dropped_partitions, "expired partition",
					  "expired partitions"));
	if (!outcome->expires_itself)
		output_paragraph(
			out, STYLE_PLAIN, 0,
			"This ClickHouse is too old to expire data by itself, so run this command "
			"daily. It has no roles either, so whoever may push may also read and drop.");
}

int push_init(struct invocation *call, const struct fleet_address *address, struct error *err)
{
	CLEANUP(clients_deinit) struct clients clients = { 0 };
	struct fleet_outcome outcome;
	struct fleet_setup setup = {
		.layout.cluster = option_value(call, "cluster"),
		.layout.replicated = option_value(call, "replicated"),
		.notifier = &call->out->notifier,
	};
	int r = read_keep(call, &setup.keep_days, err);

	if (r >= 0)
		r = read_clients(call, address, &clients, err);
	if (r >= 0)
		r = check_layout(&setup.layout, clients.count, err);
	if (r < 0)
		return r;
	setup.clients = clients.items;
	setup.n_clients = clients.count;
	r = fleet_set_up(&setup, &outcome, err);
	if (r < 0)
		return r;
	if (call->out->json_mode != JSON_OFF)
		set_outcome(call->out, &setup, &outcome);
	else
		print_outcome(call->out, &setup, &outcome);
	return 0;
}
