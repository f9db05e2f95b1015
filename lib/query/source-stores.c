/*
 * Where stores hold the same windows, the coarsest block that a scan
 * would read counts, since it contains the finer ones, and a whole block goes before a part of one.
 */
#include "query/source-stores.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/timestamp.h"

struct member {
	const char *path;
	struct store_reader *reader;
	bool shares; /* windows of some run with another; else the rest is empty */
	struct ledger ledger;
	struct hashmap offered; /* of int64_t: the blocks that a scan of it alone would read */
	struct hashmap skipped; /* of int64_t: all but those that count */
};

struct stores {
	struct notifier notifier;
	struct stored_run *runs;
	size_t n_runs;
	size_t runs_capacity;
	size_t count;
	struct member members[];
};

#define MEMBER_FOREACH(stores)                          \
	for (struct member *member = (stores)->members; \
	     member < (stores)->members + (stores)->count; member++)

static void close_stores(void *state)
{
	struct stores *stores = state;

	MEMBER_FOREACH(stores)
	{
		store_reader_closep(&member->reader);
		ledger_deinit(&member->ledger);
		hashmap_deinit(&member->offered);
		hashmap_deinit(&member->skipped);
	}
	free(stores->runs);
	free(stores);
}

DEFINE_CLEANUP(struct stores, close_stores)

/* ---- Counting each window once ---- */

/* The windows of the blocks that count so far. */
struct counted {
	struct window_set any;
	struct window_set whole;
	struct window_set copies; /* by the run that holds them, which a copied file keeps */
};

static void counted_deinit(struct counted *counted)
{
	window_set_deinit(&counted->any);
	window_set_deinit(&counted->whole);
	window_set_deinit(&counted->copies);
}

static struct window_span as_held(const struct ledger_entry *entry)
{
	return (struct window_span){ entry->run, entry->windows.first, entry->windows.last };
}

static bool count_block(struct counted *counted, struct ledger_block block)
{
	for (const struct ledger_entry *entry = block.entries; entry < block.entries + block.count;
	     entry++)
		if (!window_set_add(&counted->any, entry->windows) ||
		    !(entry->partial ? window_set_add(&counted->copies, as_held(entry))
				     : window_set_add(&counted->whole, entry->windows)))
			return false;
	return true;
}

enum overlap {
	OVERLAP_NONE,
	OVERLAP_SOME,
	OVERLAP_ALL,
};

static enum overlap find_overlap(const struct counted *counted, struct ledger_block block)
{
	bool any = false, all = true;

	for (const struct ledger_entry *entry = block.entries; entry < block.entries + block.count;
	     entry++) {
		any |= window_set_overlaps(&counted->any, entry->windows);
		all &= window_set_covers(&counted->whole, entry->windows) ||
		       window_set_covers(&counted->copies, as_held(entry));
	}
	return all ? OVERLAP_ALL : any ? OVERLAP_SOME : OVERLAP_NONE;
}

#define N_RANKS (2 * N_TIERS)

static unsigned rank_of(struct ledger_block block)
{
	bool partial = false;

	for (size_t i = 0; i < block.count; i++)
		partial |= block.entries[i].partial;
	return partial * N_TIERS + (N_TIERS - 1 - block.entries->tier);
}

static void warn_of_overlap(const struct stores *stores, const struct member *member,
			    struct interval time)
{
	notify(&stores->notifier,
	       "%.300s overlaps another store between %s and %s, and nothing tells which samples they share. Its overlapping blocks are left out, so the answer may lack some.",
	       member->path, format_timestamp(time.start / USEC_PER_SEC * USEC_PER_SEC, true).text,
	       format_timestamp(time.end / USEC_PER_SEC * USEC_PER_SEC, true).text);
}

/* Lets the member's blocks of one rank count that repeat no others. They never repeat each other.
 */
static bool admit(const struct stores *stores, struct member *member, unsigned rank,
		  struct counted *counted)
{
	struct interval doubtful = { INT64_MAX, INT64_MIN };

	HASHMAP_FOREACH(const int64_t, id, &member->offered) {
		struct ledger_block block = ledger_find(&member->ledger, *id);

		if (rank_of(block) != rank)
			continue;

		enum overlap overlap = find_overlap(counted, block);

		if (overlap == OVERLAP_NONE)
			hashmap_remove(&member->skipped, hashmap_find(&member->skipped, id));
		else if (overlap == OVERLAP_SOME)
			doubtful =
				(struct interval){ MIN(doubtful.start, block.entries->time.start),
						   MAX(doubtful.end, block.entries->time.end) };
	}
	if (doubtful.start < doubtful.end)
		warn_of_overlap(stores, member, doubtful);
	HASHMAP_FOREACH(const int64_t, id, &member->offered) {
		struct ledger_block block = ledger_find(&member->ledger, *id);

		if (rank_of(block) == rank && !hashmap_find(&member->skipped, id) &&
		    !count_block(counted, block))
			return false;
	}
	window_set_settle(&counted->any);
	window_set_settle(&counted->whole);
	window_set_settle(&counted->copies);
	return true;
}

static int note_offer(void *userdata, const struct stored_block *stored, struct error *err)
{
	struct member *member = userdata;

	if (ledger_find(&member->ledger, stored->id).count == 0)
		return error_set(
			err, -EBADMSG,
			"A block of %s does not say which windows it counts; check the store with `pmuctl verify`",
			member->path);
	return hashmap_ensure(&member->offered, &stored->id, NULL) ? 0 : error_oom(err);
}

static int gather_offers(struct member *member, const struct store_selection *range,
			 struct error *err)
{
	struct store_selection totals = {
		.since = range->since,
		.until = range->until,
		.tables = TABLE_BIT(TABLE_TOTALS),
		.coarsest = range->coarsest,
		.tiers = range->tiers,
		.stacks_only = range->stacks_only,
		.slack = range->slack,
	};

	hashmap_deinit(&member->offered);
	for (size_t i = 0; i < member->ledger.count; i++)
		if (!hashmap_ensure(&member->skipped, &member->ledger.entries[i].block, NULL))
			return error_oom(err);
	return store_scan(member->reader, &totals, note_offer, member, err);
}

static int choose_blocks(struct stores *stores, const struct store_selection *range,
			 struct error *err)
{
	CLEANUP(counted_deinit) struct counted counted = { 0 };

	MEMBER_FOREACH(stores)
	{
		int r = member->shares ? gather_offers(member, range, err) : 0;

		if (r < 0)
			return r;
	}
	for (unsigned rank = 0; rank < N_RANKS; rank++)
		MEMBER_FOREACH(stores)
	if (member->shares && !admit(stores, member, rank, &counted))
		return error_oom(err);
	return 0;
}

/* ---- The source ---- */

static int scan(void *state, const struct store_selection *range,
		UNUSED const struct scan_needs *needs, store_visit_fn visit, void *userdata,
		struct error *err)
{
	struct stores *stores = state;
	int r = choose_blocks(stores, range, err);

	for (size_t i = 0; r >= 0 && i < stores->count; i++) {
		struct store_selection own = *range;

		own.skipped = stores->members[i].shares ? &stores->members[i].skipped : NULL;
		r = store_scan(stores->members[i].reader, &own, visit, userdata, err);
	}
	return r;
}

static int lacks_windows(void *state, const struct store_selection *range, struct error *err)
{
	struct stores *stores = state;
	int r = 0;

	for (size_t i = 0; r == 0 && i < stores->count; i++)
		r = store_lacks_windows(stores->members[i].reader, range, err);
	return r;
}

/* Without their reports, since no daemon speaks for the others. */
static int list_runs(void *state, const struct stored_run **ret, size_t *ret_count,
		     struct error *err)
{
	struct stores *stores = state;

	stores->n_runs = 0;
	MEMBER_FOREACH(stores)
	{
		const struct stored_run *runs;
		size_t count;
		int r = store_runs(member->reader, &runs, &count, err);

		if (r < 0)
			return r;
		for (size_t i = 0; i < count; i++) {
			if (!ARRAY_RESERVE(stores->runs, stores->runs_capacity, stores->n_runs + 1))
				return error_oom(err);
			stores->runs[stores->n_runs] = runs[i];
			stores->runs[stores->n_runs++].run.report = "{}";
		}
	}
	*ret = stores->runs;
	*ret_count = stores->n_runs;
	return 0;
}

static const struct source_kind several_stores = {
	.noun = "set of stores",
	.close = close_stores,
	.scan = scan,
	.lacks_windows = lacks_windows,
	.runs = list_runs,
};

static void add_extent(struct store_extent *sum, const struct store_extent *part)
{
	if (part->blocks > 0) {
		sum->start = sum->blocks > 0 ? MIN(sum->start, part->start) : part->start;
		sum->end = sum->blocks > 0 ? MAX(sum->end, part->end) : part->end;
	}
	sum->blocks += part->blocks;
	sum->bytes += part->bytes;
}

static int open_member(struct member *member, const struct notifier *notifier,
		       struct store_summary *sum, struct error *err)
{
	struct store_summary summary;
	int r = store_reader_open(member->path, notifier, &member->reader, err);

	if (r >= 0)
		r = store_summarize(member->reader, &summary, err);
	if (r < 0)
		return r;
	sum->running |= summary.running;
	add_extent(&sum->all, &summary.all);
	for (enum tier tier = 0; tier < N_TIERS; tier++)
		add_extent(&sum->tiers[tier], &summary.tiers[tier]);
	return store_ledger(member->reader, &member->ledger, err);
}

struct holder {
	struct run_id run;
	struct member *first;
};

static bool find_sharers(struct stores *stores)
{
	CLEANUP(hashmap_deinit)
	struct hashmap holders =
		hashmap_make(sizeof(struct run_id), sizeof(struct holder), HASHMAP_LIMIT_MAX);

	MEMBER_FOREACH(stores)
	{
		for (size_t i = 0; i < member->ledger.count; i++) {
			struct holder *holder = hashmap_ensure(
				&holders, &member->ledger.entries[i].windows.run, NULL);

			if (!holder)
				return false;
			if (!holder->first)
				holder->first = member;
			else if (holder->first != member)
				holder->first->shares = member->shares = true;
		}
	}
	MEMBER_FOREACH(stores)
	if (!member->shares)
		ledger_deinit(&member->ledger);
	return true;
}

int source_open_stores(const char *const *paths, size_t count, const struct notifier *notifier,
		       struct source **ret, struct error *err)
{
	struct store_summary summary = { 0 };

	if (count == 1)
		return source_open_store(paths[0], notifier, ret, err);

	CLEANUP(close_storesp)
	struct stores *stores = calloc(1, sizeof(*stores) + count * sizeof(struct member));

	if (!stores)
		return error_oom(err);
	if (notifier)
		stores->notifier = *notifier;
	while (stores->count < count) {
		struct member *member = &stores->members[stores->count];

		member->path = paths[stores->count++];
		member->offered = member->skipped =
			hashmap_make(sizeof(int64_t), sizeof(int64_t), HASHMAP_LIMIT_MAX);

		int r = open_member(member, notifier, &summary, err);

		if (r < 0)
			return r;
	}
	if (!find_sharers(stores))
		return error_oom(err);
	return source_new(&several_stores, TAKE_PTR(stores), &summary, notifier, ret, err);
}
