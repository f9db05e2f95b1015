/* pmuctl push: sends what a fleet lacks of this store. */
#include "base/clock.h"
#include "fleet.h"
#include "fleet/schema.h"
#include "fleet/spool.h"
#include "present.h"
#include "push-init.h"
#include "push-settings.h"
#include "push-state.h"
#include "sections.h"

#define PAUSE_USEC_FIRST (500 * USEC_PER_MSEC)
#define PAUSE_USEC_MAX USEC_PER_MINUTE

struct push {
	struct invocation *call;
	struct push_settings settings;
	struct fleet_client *client;
	struct fleet_info fleet;
	struct push_state state;
	struct fleet_batch batch;
	struct spool spool;
	struct notifier notifier;
	bool quiet;
	bool resumed; /* from the note of an earlier push */
};

static void push_deinit(struct push *push)
{
	fleet_batch_deinit(&push->batch);
	push_state_deinit(&push->state);
	fleet_client_freep(&push->client);
	push_settings_deinit(&push->settings);
}

/* A loss is noticed only once, so it is told at once: this push may yet fail, or be killed. */
static void warn_now(void *userdata, const char *message)
{
	struct push *push = userdata;
	struct output *out = push->call->out;
	size_t before = json_object_array_length(out->warnings);

	output_warn(out, "%s", message);
	if (!push->quiet && json_object_array_length(out->warnings) > before)
		output_diagnose(message);
	out->quiet = true;
}

/* ---- Retrying ---- */

static int describe_fleet(struct push *push, struct error *err)
{
	return fleet_describe(push->client, &push->fleet, err);
}

static int send_batch(struct push *push, struct error *err)
{
	return fleet_batch_send(&push->batch, push->client, err);
}

static void sleep_usec(int64_t usec)
{
	nanosleep(&(struct timespec){ usec / USEC_PER_SEC, usec % USEC_PER_SEC * NSEC_PER_USEC },
		  NULL);
}

/* Pauses double, and each is cut by up to half at random, lest all hosts come back together. */
static int persist(struct push *push, int (*attempt)(struct push *push, struct error *err),
		   struct error *err)
{
	int r = attempt(push, err);
	uint64_t start = monotonic_nsec();

	for (int64_t pause = PAUSE_USEC_FIRST; r == -EAGAIN;
	     pause = MIN(2 * pause, PAUSE_USEC_MAX)) {
		uint64_t now = monotonic_nsec();
		int64_t left = push->settings.retry_usec - (int64_t)(now - start) / NSEC_PER_USEC;
		int64_t cut = (int64_t)(hash_bytes(&now, sizeof(now)) % (pause / 2));

		if (left <= 0)
			return error_set(err, r, "%s. The next push sends what is left",
					 err->message);
		sleep_usec(MIN(pause - cut, left));
		r = attempt(push, err);
	}
	return r;
}

/* ---- Pushing ---- */

/* Before any waiting for the network, so that a wrong path is told at once. */
static int check_store(const char *path, struct error *err)
{
	CLEANUP(store_reader_closep) struct store_reader *reader = NULL;

	return store_reader_open(path, NULL, &reader, err);
}

static int prepare(struct push *push, struct error *err)
{
	const struct push_settings *settings = &push->settings;
	int r = fleet_client_new(&settings->address, &push->client, err);

	if (r >= 0)
		r = check_store(settings->store, err);
	if (r >= 0)
		r = persist(push, describe_fleet, err);
	if (r >= 0)
		r = push_state_lock(&push->state, option_value(push->call, "state"),
				    settings->store, push->fleet.id, err);
	if (r < 0)
		return r;
	if (!option_value(push->call, "resend"))
		push_state_read(&push->state, &push->notifier);
	push->resumed = !bookmark_is_new(&push->state.bookmark);
	push->spool = (struct spool){
		.store = settings->store,
		.labels = buffer_text(&settings->labels),
		.kept_since =
			MAX(wall_usec() / USEC_PER_DAY - push->fleet.keep_days, 0) * USEC_PER_DAY,
		.notifier = &push->notifier,
		.bookmark = &push->state.bookmark,
		.known = &push->state.known,
	};
	return 0;
}

static int send_all(struct push *push, struct error *err)
{
	int more, r;

	do {
		r = more = spool_take(&push->spool, &push->batch, err);
		if (r >= 0)
			r = persist(push, send_batch, err);
		if (r >= 0)
			r = push_state_save(&push->state, err);
	} while (r >= 0 && more > 0);
	return r;
}

static void set_span(struct output *out, const char *key, struct interval span)
{
	if (span.start == span.end) {
		json_set(out->json, key, NULL);
		return;
	}

	json_object *object = json_set_object(out->json, key);

	json_set_time(out, object, "since", span.start);
	json_set_time(out, object, "until", span.end);
}

static void set_moment(struct output *out, const char *key, int64_t usec)
{
	if (usec != 0)
		json_set_time(out, out->json, key, usec);
	else
		json_set(out->json, key, NULL);
}

static void set_result(const struct push *push)
{
	const struct spool_report *report = &push->spool.report;
	struct output *out = push->call->out;

	json_set_bool(out->json, "resumed", push->resumed);
	json_set_count(out->json, "blocks", report->blocks);
	json_set_count(out->json, "windows", report->windows);
	json_set_count(out->json, "bytes", fleet_client_bytes_sent(push->client));
	set_moment(out, "since", report->taken.start);
	set_moment(out, "until", report->taken.end);
	set_span(out, "waiting", report->waiting);
	set_span(out, "too_old", report->too_old);
	set_moment(out, "expired_until", report->expired_until);
}

static void print_result(const struct push *push)
{
	const struct spool_report *report = &push->spool.report;
	struct output *out = push->call->out;

	if (report->blocks > 0)
		output_print(out, STYLE_PLAIN, "Pushed %s in %s: %s.",
			     format_amount(out, report->blocks, "block", "blocks"),
			     format_size(fleet_client_bytes_sent(push->client)).text,
			     format_range(out, report->taken.start, report->taken.end));
	else
		output_print(out, STYLE_PLAIN, "Nothing to push.");
	if (report->blocks > 0 && !push->resumed && !option_value(push->call, "resend"))
		output_print(out, STYLE_PLAIN,
			     " No earlier push was noted, so it started at the beginning.");
	if (report->waiting.start != report->waiting.end)
		output_print(out, STYLE_PLAIN,
			     " Samples since %s wait for their five minutes to end.",
			     format_time(out, "%H:%M:%S", report->waiting.start).text);
	output_newline(out);
}

static int check_flags(const struct invocation *call, struct error *err)
{
	static const char *const of_init[] = { "cluster", "replicated", "keep" };
	static const char *const of_push[] = { "label", "state", "resend", "retry-for" };
	bool init = option_value(call, "init");

	for (size_t i = 0; i < ARRAY_SIZE(of_init); i++)
		if (!init && option_value(call, of_init[i]))
			return error_set(err, -EINVAL, "--%s needs --init", of_init[i]);
	for (size_t i = 0; i < ARRAY_SIZE(of_push); i++)
		if (init && option_value(call, of_push[i]))
			return error_set(err, -EINVAL, "--init sends nothing, so it takes no --%s",
					 of_push[i]);
	if (streq(option_value(call, "state") ?: ".", ""))
		return error_set(err, -EINVAL, "--state: The value is empty");
	return fleet_check_address(call, err);
}

static int run_push(struct invocation *call, struct error *err)
{
	CLEANUP(push_deinit)
	struct push push = {
		.call = call,
		.state = PUSH_STATE_EMPTY,
		.notifier = { warn_now, &push },
		.quiet = call->out->quiet,
	};
	int r = check_flags(call, err) ?: push_settings_read(&push.settings, call, err);

	if (r < 0)
		return r;
	if (option_value(call, "init"))
		return push_init(call, &push.settings.address, err);
	r = prepare(&push, err) ?: send_all(&push, err);
	if (r < 0)
		return r;
	/* Queries leave out what arrived within their own second. */
	if (push.spool.report.blocks > 0)
		sleep_usec(USEC_PER_SEC - wall_usec() % USEC_PER_SEC);
	if (call->out->json_mode != JSON_OFF)
		set_result(&push);
	else
		print_result(&push);
	return 0;
}

const struct verb verb_push = {
	.name = "push",
	.summary = "Send new five-minute blocks to a fleet's ClickHouse",
	.options =
		(const struct verb_option[]){
			{ "fleet", 0, "URL", "ClickHouse's HTTP interface, instead of URL=" },
			{ "credentials", 0, "FILE", "A file of one line, USER:PASSWORD" },
			{ "ca-file", 0, "FILE", "Trust these authorities, not the system's" },
			{ "label", 0, "KEY=VALUE", "Give this host a label, beside Labels=" },
			{ "config", 0, "FILE", "Use this configuration, not the system's" },
			{ "state", 0, "DIR", "Note in this folder what was pushed" },
			{ "resend", 0, NULL, "Send everything again; nothing counts twice" },
			{ "retry-for", 0, "SPAN", "How long to wait out an outage (10s)" },
			{ "init", 0, NULL, "Create the fleet's tables, and send nothing" },
			{ "cluster", 0, "NAME", "With --init: shard them over this cluster" },
			{ "replicated", 0, NULL, "With --cluster: replicate each shard" },
			{ "keep", 0, "SPAN", "With --init: how long the fleet keeps samples" },
			{ 0 },
		},
	.run = run_push,
};
