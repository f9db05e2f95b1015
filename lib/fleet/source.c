#include "fleet/source.h"

#include "fleet/extent.h"
#include "fleet/sums.h"

struct fleet {
	struct fleet_client *client;
	struct notifier notifier;
	struct fleet_extent extent;
	struct names names;
	struct code code;
	uint64_t peak; /* as in struct sums, over all surveys so far */
	bool told_of_missing;
	bool holds_future; /* beyond the extent */
};

static void fleet_close(struct fleet *fleet)
{
	code_deinit(&fleet->code);
	names_deinit(&fleet->names);
	fleet_client_freep(&fleet->client);
	free(fleet);
}

DEFINE_CLEANUP(struct fleet, fleet_close)

/* The query layer learns of a block's events from its totals. These count nothing. */
static bool name_events(struct sums *sums, const struct scope *scope)
{
	const struct hashmap *events = &scope->names->known[KIND_EVENT];

	HASHMAP_FOREACH(const struct summed_block, summed, &sums->blocks)
		HASHMAP_FOREACH(const struct name, event, events) {
			struct total_row *total = sums_add_row(sums, summed->key, TABLE_TOTALS);

			if (!total)
				return false;
			total->event = event->local;
		}
	return true;
}

static int fetch_rows(struct sums *sums, struct scope *scope, unsigned tables, struct error *err)
{
	struct summed_key whole = { .time = scope->range, .host = scope->first[KIND_HOST] };
	int r = 0;

	if (scope->needs->names_only) {
		r = names_list(scope->names, KIND_FUNCTION, scope->days, err);
		tables = 0;
		if (r >= 0 && !sums_add_row(sums, whole, TABLE_TOTALS))
			r = error_oom(err);
	}
	for (enum table table = TABLE_SAMPLES; table < N_TABLES && r >= 0; table++)
		if (tables & TABLE_BIT(table))
			r = sums_fetch(sums, scope, table, err);
	return r < 0 || name_events(sums, scope) ? r : error_oom(err);
}

static void tell_of_missing(struct fleet *fleet)
{
	if (fleet->names.missing == 0 || fleet->told_of_missing)
		return;
	fleet->told_of_missing = true;
	notify(&fleet->notifier,
	       "The fleet has lost some names. They show as [missing], and no filter selects them; "
	       "`pmuctl push --resend` on the hosts restores them.");
}

static int visit_sums(struct fleet *fleet, struct sums *sums, store_visit_fn visit, void *userdata,
		      struct error *err)
{
	struct stored_block stored = {
		.dictionary = &fleet->names.dictionary,
		.new_dictionary = true,
		.tier = TIER_FIVE_MINUTES,
	};

	HASHMAP_FOREACH(struct summed_block, summed, &sums->blocks) {
		HASHMAP_FOREACH(struct sample_row, row, &summed->block.tables[TABLE_SAMPLES])
			row->stack = sums->has_tickets ? names_stack(&fleet->names, row->stack)
						       : row->stack;
		stored.block = &summed->block;
		stored.recorded = summed->key.recorded;
		stored.id++;

		int r = visit(userdata, &stored, err);

		if (r < 0)
			return r;
		stored.new_dictionary = false;
	}
	return 0;
}

static int scan(void *state, const struct store_selection *range, const struct scan_needs *needs,
		store_visit_fn visit, void *userdata, struct error *err)
{
	struct fleet *fleet = state;
	CLEANUP(sums_deinit) struct sums sums = sums_make(fleet->peak);
	CLEANUP(scope_deinit)
	struct scope scope = {
		.names = &fleet->names,
		.needs = needs,
		.code = &fleet->code,
		.range = { MAX(range->since, fleet->extent.time.start),
			   MIN(range->until, fleet->extent.time.end) },
		.snapshot = fleet->extent.now,
	};

	if (fleet->holds_future && range->until > fleet->extent.time.end)
		notify(&fleet->notifier,
		       "Blocks from the future are left out; `pmuctl status --fleet` shows whose clock is ahead.");
	if (scope.range.start >= scope.range.end)
		return 0;

	int r = scope_choose(&scope, err);

	if (r < 0 || scope.empty)
		return r;
	if (range->tables == TABLE_BIT(TABLE_TOTALS))
		r = sums_survey(&sums, &scope, err);
	else
		r = fetch_rows(&sums, &scope, range->tables, err);
	if (r >= 0)
		r = names_complete(&fleet->names, scope.days, err);
	if (r < 0)
		return r;
	fleet->peak = sums.peak;
	tell_of_missing(fleet);
	return visit_sums(fleet, &sums, visit, userdata, err);
}

static int refuse_windows(UNUSED void *state, UNUSED const struct store_selection *range,
			  struct error *err)
{
	return error_set(
		err, -EOPNOTSUPP,
		"A fleet has no pids, thread ids, CPUs or cache lines; use --unit, --exe or --comm, or ask the host itself");
}

static void close_state(void *state)
{
	fleet_close(state);
}

static const struct source_kind whole_fleet = {
	.noun = "fleet",
	.close = close_state,
	.scan = scan,
	.lacks_windows = refuse_windows,
};

/* One host with a wrong year would stretch every timeline that runs up to the present. */
static void leave_out_future(struct fleet *fleet)
{
	struct interval *time = &fleet->extent.time;
	int64_t latest = fleet_future(&fleet->extent);

	fleet->holds_future = time->end > latest;
	*time = (struct interval){ MIN(time->start, latest), MIN(time->end, latest) };
}

int source_open_fleet(const struct fleet_address *address, const struct notifier *notifier,
		      struct source **ret, struct error *err)
{
	CLEANUP(fleet_closep) struct fleet *fleet = calloc(1, sizeof(*fleet));

	if (!fleet)
		return error_oom(err);

	int r = fleet_client_new(address, &fleet->client, err);

	names_init(&fleet->names, fleet->client);
	if (r >= 0)
		r = fleet_measure(fleet->client, &fleet->extent, err);
	if (r < 0)
		return r;
	leave_out_future(fleet);

	struct interval time = fleet->extent.time;
	struct store_summary summary = {
		.all = { .start = time.start, .end = time.end, .blocks = time.end > time.start }
	};

	fleet->notifier = *notifier;
	return source_new(&whole_fleet, TAKE_PTR(fleet), &summary, notifier, ret, err);
}
