#include "fleet.h"

#include "fleet/hosts.h"
#include "fleet/source.h"
#include "present.h"

/* A block is sent within five minutes of its end: this leaves room for one push to fail. */
#define QUIET_AFTER (20 * USEC_PER_MINUTE)
#define TEXT_ROWS 20

static const char *unless_empty(const char *text)
{
	return text && text[0] != '\0' ? text : NULL;
}

struct fleet_address invocation_fleet(const struct invocation *call, struct fleet_address usual)
{
	return (struct fleet_address){
		.url = option_value(call, "fleet") ?: unless_empty(usual.url),
		.credentials_file = option_value(call, "credentials") ?: unless_empty(getenv("PMUD_CREDENTIALS")) ?: unless_empty(usual.credentials_file),
		.ca_file = option_value(call, "ca-file") ?: unless_empty(getenv("PMUD_CA_FILE")) ?: unless_empty(usual.ca_file),
	};
}

int fleet_check_address(const struct invocation *call, struct error *err)
{
	size_t fleets = 0;

	for (size_t i = 0; i < call->n_options; i++) {
		const struct given_option *given = &call->options[i];

		fleets += streq(given->name, "fleet");
		if ((streq(given->name, "credentials") || streq(given->name, "ca-file")) &&
		    given->value[0] == '\0')
			return error_set(err, -EINVAL, "--%s: The value is empty", given->name);
	}
	if (fleets > 1 && !option_value(call, "init"))
		return error_set(
			err, -EINVAL,
			"Give one --fleet: any server speaks for its cluster, and only `push --init` takes several");
	return 0;
}

int fleet_check_options(const struct invocation *call, struct error *err)
{
	static const char *const companions[] = { "credentials", "ca-file", "quiet-after" };

	if (option_value(call, "fleet") && option_value(call, "store"))
		return error_set(err, -EINVAL,
				 "--fleet does not go with --store; give one of them");
	for (size_t i = 0; i < ARRAY_SIZE(companions); i++)
		if (option_value(call, companions[i]) && !option_value(call, "fleet"))
			return error_set(err, -EINVAL, "--%s goes only with --fleet URL",
					 companions[i]);
	return fleet_check_address(call, err);
}

int fleet_open(const struct invocation *call, struct source **ret, struct error *err)
{
	struct fleet_address address = invocation_fleet(call, (struct fleet_address){ 0 });

	return source_open_fleet(&address, &call->out->notifier, ret, err);
}

/* ---- Which hosts have gone quiet ---- */

struct roll_call {
	struct output *out;
	struct fleet_hosts fleet;
	struct fleet_host *hosts; /* the longest silence first */
	size_t count;
	size_t n_quiet;
	int64_t quiet_after;
};

static void roll_call_deinit(struct roll_call *roll)
{
	free(roll->hosts);
	fleet_hosts_deinit(&roll->fleet);
}

static const char *text_of(const struct roll_call *roll, uint32_t string)
{
	return dictionary_string(&roll->fleet.names.dictionary, string);
}

static const struct host *host_at(const struct roll_call *roll, size_t index)
{
	return dictionary_host(&roll->fleet.names.dictionary, roll->hosts[index].host);
}

/* A host is not heard of by what it sends late, nor for as long as its clock is ahead. */
static int64_t last_heard(const struct fleet_host *host)
{
	return MIN(host->until, host->received);
}

static int64_t silence(const struct roll_call *roll, size_t index)
{
	return roll->fleet.extent.now * USEC_PER_SEC - last_heard(&roll->hosts[index]);
}

static int compare_hosts(const void *left, const void *right, void *userdata)
{
	const struct fleet_host *a = left, *b = right;

	return COMPARE(last_heard(a), last_heard(b))
		       ?: strcmp(text_of(userdata, a->key.hostname),
				 text_of(userdata, b->key.hostname));
}

static void sort_hosts(struct roll_call *roll)
{
	roll->hosts = must(calloc(roll->fleet.hosts.count + 1, sizeof(*roll->hosts)));
	HASHMAP_FOREACH(const struct fleet_host, host, &roll->fleet.hosts)
		roll->hosts[roll->count++] = *host;
	qsort_r(roll->hosts, roll->count, sizeof(*roll->hosts), compare_hosts, roll);
	while (roll->n_quiet < roll->count && silence(roll, roll->n_quiet) > roll->quiet_after)
		roll->n_quiet++;
}

static void set_host(const struct roll_call *roll, size_t index, json_object *row)
{
	const struct host *host = host_at(roll, index);
	AUTO_FREE char *lines = must(strdup(text_of(roll, host->labels)));
	json_object *labels;
	char *rest = NULL;

	json_set_text(row, "host", text_of(roll, host->hostname));
	json_set_text(row, "machine_id", text_of(roll, host->machine_id));
	json_set_text(row, "cpu_model", text_of(roll, host->cpu_model));
	json_set_count(row, "cpus", host->cpus);
	json_set_text(row, "kernel", text_of(roll, host->kernel_release));
	labels = json_set_array(row, "labels");
	for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		json_append_text(labels, line);
	json_set_time(roll->out, row, "until", roll->hosts[index].until);
	json_set_time(roll->out, row, "received", roll->hosts[index].received);
	json_set_bool(row, "quiet", index < roll->n_quiet);
}

static void set_status(const struct roll_call *roll)
{
	struct interval time = roll->fleet.extent.time;
	json_object *root = roll->out->json, *rows;

	json_set_text(root, "fleet", fleet_client_url(roll->fleet.client));
	json_set(root, "since", NULL);
	json_set(root, "until", NULL);
	if (roll->count > 0) {
		json_set_time(roll->out, root, "since", time.start);
		json_set_time(roll->out, root, "until", time.end);
	}
	json_set_count(root, "quiet", roll->n_quiet);
	rows = json_set_array(root, "hosts");
	for (size_t i = 0; i < roll->count; i++)
		set_host(roll, i, json_append_object(rows));
}

static const char *labels_in_line(const struct roll_call *roll, size_t index)
{
	AUTO_FREE char *line = must(strdup(text_of(roll, host_at(roll, index)->labels)));

	for (char *end = line; (end = strchr(end, '\n'));)
		*end = ',';
	return output_format(roll->out, "%s", line);
}

/* NULL if all is well. */
static const char *trouble_of(const struct roll_call *roll, size_t index)
{
	int64_t seconds = silence(roll, index) / USEC_PER_SEC;

	if (index < roll->n_quiet)
		return output_format(roll->out, "quiet for %s",
				     format_span(seconds * USEC_PER_SEC).text);
	return roll->hosts[index].until > fleet_future(&roll->fleet.extent) ? "clock ahead" : NULL;
}

/* All hosts in trouble, and the others too in a small fleet. */
static void print_hosts(const struct roll_call *roll)
{
	CLEANUP(table_deinit) struct text_table table = { .out = roll->out };
	size_t shown = 0;

	table_column(&table, COLUMN_NAME, "host");
	table_column(&table, COLUMN_WORD, "state");
	table_column(&table, COLUMN_WORD, "data until");
	table_column(&table, COLUMN_NAME, "labels");
	for (size_t i = 0; i < roll->count; i++) {
		const char *trouble = trouble_of(roll, i);

		if (!trouble && roll->count > TEXT_ROWS)
			continue;
		shown++;
		table_cell(&table, unless_empty(text_of(roll, host_at(roll, i)->hostname)) ?: "-");
		table_cell(&table, trouble ?: "sending");
		table_cell(&table, format_time(roll->out, "%F %R", roll->hosts[i].until).text);
		table_cell(&table, labels_in_line(roll, i));
	}
	if (shown > 0 && roll->out->legend)
		output_newline(roll->out);
	table_print(&table);
}

static void print_status(const struct roll_call *roll)
{
	struct interval time = roll->fleet.extent.time;
	struct output *out = roll->out;

	if (out->legend)
		output_line(out, STYLE_STRONG, "Fleet at %s: %s host%s, %s quiet for over %s",
			    fleet_client_url(roll->fleet.client), format_count(roll->count).text,
			    roll->count == 1 ? "" : "s", format_count(roll->n_quiet).text,
			    format_span(roll->quiet_after).text);
	if (out->legend && roll->count > 0)
		output_line(out, STYLE_PLAIN, "It holds %s",
			    format_range(out, time.start, time.end));
	print_hosts(roll);
}

int fleet_status(struct invocation *call, struct error *err)
{
	CLEANUP(roll_call_deinit)
	struct roll_call roll = { .out = call->out, .quiet_after = QUIET_AFTER };
	struct fleet_address address = invocation_fleet(call, (struct fleet_address){ 0 });
	const char *span = option_value(call, "quiet-after");
	int r = span ? parse_span(span, &roll.quiet_after, err) : 0;

	if (r < 0)
		return error_set(err, r, "--quiet-after: %s", err->message);
	if (option_value(call, "format"))
		return error_set(err, -EINVAL, "--format does not go with --fleet; use --json");
	r = fleet_hosts_load(&roll.fleet, &address, err);
	if (r < 0)
		return r;
	sort_hosts(&roll);
	if (roll.count == 0)
		output_warn(call->out, "No host has sent anything yet; `pmuctl push` does.");
	if (roll.fleet.doubled > 0)
		output_warn(
			call->out,
			"%s blocks of the last day are on two shards and count twice: they were sent again after the shards changed.",
			format_count(roll.fleet.doubled).text);
	(call->out->json_mode != JSON_OFF ? set_status : print_status)(&roll);
	return 0;
}
