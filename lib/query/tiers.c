#include "query/tiers.h"

#include <math.h>

#include "base/clock.h"
#include "base/timestamp.h"

/* So few windows are read in no time, and have lost nothing. */
#define WINDOWS_SPAN_MAX (30 * USEC_PER_MINUTE)
#define TIMELINE_STEPS_MIN 24
/* Windows of more bytes take noticeably long, and then the answer makes do with fewer steps. */
#define WINDOWS_BYTES_QUICK (16 * MIB)
#define TIMELINE_STEPS_LEAST 12

static bool needs_windows(const struct selection *selection)
{
	static const enum key keys[] = { KEY_PID, KEY_TID, KEY_CPU };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (selection_has(selection, keys[i]) || (selection->grouped & KEY_BIT(keys[i])))
			return true;
	return false;
}

/* A digest does not tell which stacks ended at which address. */
static bool prefers_windows(const struct selection *selection)
{
	return selection->finest || selection->inlined ||
	       ((selection->grouped & KEY_BIT(KEY_LINE)) && selection_filters_frames(selection));
}

static bool is_much(const struct store_extent *windows, double span)
{
	double held = (double)windows->end - (double)windows->start;

	return (double)windows->bytes * span > (double)WINDOWS_BYTES_QUICK * held;
}

static enum tier coarsest_tier(const struct selection *selection, double span, unsigned steps)
{
	enum tier tier = span > (double)WINDOWS_SPAN_MAX && !prefers_windows(selection)
				 ? TIER_DAY
				 : TIER_WINDOW;

	/* A step to spare: "the last 24 hours" are recorded only up to the last window. */
	while (tier > TIER_WINDOW && (selection->grouped & KEY_BIT(KEY_TIME)) &&
	       span / (double)tier_period(tier) < steps - 1)
		tier--;
	return tier;
}

int tiers_choose(struct query *query, bool stacks_only, struct error *err)
{
	const struct store_summary *summary = source_summary(query->source);
	const struct selection *selection = &query->selection;
	double span = (double)MIN(selection->until, summary->all.end) -
		      (double)MAX(selection->since, summary->all.start);
	/* Bytes tell little about a store that has just begun. */
	bool much = summary->tiers[TIER_WINDOW].bytes > WINDOWS_BYTES_QUICK &&
		    is_much(&summary->tiers[TIER_WINDOW], span);

	query->blocks = (struct store_selection){
		.since = selection->since,
		.until = selection->until,
		.coarsest = coarsest_tier(selection, span,
					  much ? TIMELINE_STEPS_LEAST : TIMELINE_STEPS_MIN),
		.stacks_only = stacks_only,
	};
	/* "The last hour" may as well start with the block that it starts in. */
	if (much && !selection->finest &&
	    (selection->until == INT64_MAX || selection->follows_present))
		query->blocks.slack = (int64_t)(span / (TIMELINE_STEPS_LEAST - 1));
	if (!needs_windows(selection))
		return 0;
	query->blocks.tiers = TIER_BIT(TIER_WINDOW);

	int r = source_lacks_windows(query->source, &query->blocks, err);

	query->lacks_windows = r > 0;
	return MIN(r, 0);
}

void tiers_tell(const struct query *query)
{
	const struct coverage *coverage = &query->coverage;
	struct error left = { "all of this range" };

	if (!query->lacks_windows)
		return;
	if (coverage->n_blocks > 0)
		error_format(
			&left,
			"the older part of this range, so the answer starts at %s and leaves the rest out",
			format_timestamp(coverage->since / USEC_PER_SEC * USEC_PER_SEC, true).text);
	notify(source_notifier(query->source),
	       "Pids, threads, CPUs and cache lines have expired for %s. Use --unit, --exe or --comm "
	       "instead; DetailAge= and MaxSize= set how long they are kept.",
	       left.message);
}

void address_loss_add(struct address_loss *loss, const struct block *block,
		      const struct chaff *chaff)
{
	for (enum table table = TABLE_SAMPLES; table < N_TABLES; table++) {
		const struct hashmap *rows = &block->tables[table];
		uint64_t all = chaff ? chaff[table].all : 0,
			 pruned = chaff ? chaff[table].pruned : 0;

		HASHMAP_FOREACH(const struct row_context, row, rows) {
			all = add_saturating(all, row_count(rows, row));
			pruned = add_saturating(pruned,
						row->flags & ROW_PRUNED ? row_count(rows, row) : 0);
		}
		loss->all[table] += (double)all;
		loss->pruned[table] += (double)pruned;
	}
}

void address_loss_tell(const struct address_loss *loss, const struct notifier *notifier)
{
	static const char *const names[N_TABLES] = {
		[TABLE_EDGES] = "branches",           [TABLE_RANGES] = "ranges between branches",
		[TABLE_ACCESSES] = "memory accesses", [TABLE_INSTRUCTIONS] = "tagged instructions",
		[TABLE_ADDRESSES] = "samples",
	};
	struct error list = { "" };

	for (enum table table = TABLE_EDGES; table < N_TABLES; table++) {
		/* Windows have their samples' addresses in their stacks. */
		double all = MAX(loss->all[table],
				 table == TABLE_ADDRESSES ? loss->all[TABLE_SAMPLES] : 0);

		if (loss->pruned[table] > 0)
			error_format(&list, "%s%s%.1f%% of %s", list.message,
				     list.message[0] ? ", " : "",
				     ceil(1000 * loss->pruned[table] / all) / 10, names[table]);
	}
	if (list.message[0])
		notify(notifier,
		       "The rarest addresses were pruned, leaving only the function for %s.",
		       list.message);
}
