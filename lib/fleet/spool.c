#include "fleet/spool.h"

#include "base/timestamp.h"
#include "fleet/columns.h"
#include "profile/digest.h"

/* Entries of the ledger: blocks that follow each other in one period, of the daemon or of one run.
 */
struct period {
	int64_t start;
	struct interval time; /* that its blocks span */
	const struct ledger_entry *entries;
	size_t count;
};

/* One look at the store. */
struct survey {
	struct spool *spool;
	struct store_reader *reader;
	const struct ledger *ledger;
	bool running;

	/* Of the blocks that can be sent: the daemon's in their order, then those of each other
	 * run. */
	struct ledger_entry *parts;
	size_t n_parts;
	struct period *periods;
	size_t n_periods;

	struct hashmap unwanted;  /* of int64_t: all blocks but those that are being read */
	struct window_set passed; /* sent, or given up */
};

/* The fleet's block that is being summed. */
struct sum {
	struct survey *survey;
	struct fleet_batch *batch;
	struct digest digest;
	struct fleet_block block;
};

static void survey_deinit(struct survey *survey)
{
	store_reader_closep(&survey->reader);
	free(survey->parts);
	free(survey->periods);
	hashmap_deinit(&survey->unwanted);
	window_set_deinit(&survey->passed);
}

static void widen(struct interval *span, struct interval time)
{
	*span = span->start == span->end ? time
					 : (struct interval){ MIN(span->start, time.start),
							      MAX(span->end, time.end) };
}

static uint64_t count_windows(const struct ledger_entry *entry)
{
	return entry->windows.last - entry->windows.first + UINT64_C(1);
}

static bool is_copy(const struct ledger_entry *entry)
{
	return !run_id_equal(&entry->run, &entry->windows.run);
}

static bool is_done(const struct survey *survey, struct window_span span)
{
	return window_set_covers(&survey->spool->bookmark->done, span);
}

/* ---- Dividing the ledger into periods ---- */

static int compare_owners(const struct ledger_entry *a, const struct ledger_entry *b)
{
	return COMPARE(b->of_daemon, a->of_daemon)
		       ?: (a->of_daemon ? 0 : memcmp(&a->run, &b->run, sizeof(a->run)));
}

/* Within a block the ledger's order stays, which puts its first window first. */
static int compare_parts(const void *left, const void *right)
{
	const struct ledger_entry *a = *(const struct ledger_entry *const *)left;
	const struct ledger_entry *b = *(const struct ledger_entry *const *)right;

	return compare_owners(a, b) ?: COMPARE(a->first_serial, b->first_serial) ?: COMPARE(a, b);
}

static bool list_parts(struct survey *survey)
{
	const struct ledger *ledger = survey->ledger;
	CLEANUP(window_set_deinit) struct window_set digested = { 0 };
	AUTO_FREE const void **order = calloc(ledger->count + 1, sizeof(*order));
	size_t count = 0;

	survey->parts = calloc(ledger->count + 1, sizeof(*survey->parts));
	if (!order || !survey->parts)
		return false;
	LEDGER_FOREACH(entry, ledger) {
		if (!hashmap_ensure(&survey->unwanted, &entry->block, NULL))
			return false;
		if (!entry->of_daemon || entry->tier != TIER_FIVE_MINUTES)
			continue;
		order[count++] = entry;
		if (!window_set_add(&digested, entry->windows))
			return false;
	}
	window_set_settle(&digested);
	LEDGER_FOREACH(entry, ledger)
		if (entry->tier == TIER_WINDOW && !entry->thinned && !is_copy(entry) &&
		    !window_set_overlaps(&digested, entry->windows))
			order[count++] = entry;
	qsort(order, count, sizeof(*order), compare_parts);
	for (size_t i = 0; i < count; i++)
		survey->parts[survey->n_parts++] = *(const struct ledger_entry *)order[i];
	return true;
}

static bool list_periods(struct survey *survey)
{
	struct period *last = NULL;

	survey->periods = calloc(survey->n_parts + 1, sizeof(*survey->periods));
	if (!survey->periods)
		return false;
	for (size_t i = 0; i < survey->n_parts; i++) {
		const struct ledger_entry *part = &survey->parts[i];
		int64_t start = fleet_period(part->time);

		if (!last || last->start != start || compare_owners(last->entries, part) != 0) {
			last = &survey->periods[survey->n_periods++];
			*last = (struct period){ .start = start, .entries = part };
		}
		last->count++;
		widen(&last->time, part->time);
	}
	return true;
}

/* ---- What can no longer be sent ---- */

/*
 * Whether the period of the daemon's oldest part may have lost its first windows. What is left
 * would get another id than the whole, which the fleet may have.
 */
static bool is_remnant(const struct survey *survey, const struct ledger_entry *first)
{
	int64_t period = fleet_period(first->time);
	uint64_t length = (uint64_t)first->time.end - first->time.start;
	/* A window ends a little after its time, so a whole period starts a little late. */
	int64_t slack = (int64_t)MIN(length / count_windows(first) / 2, USEC_PER_SEC);

	if (!first->of_daemon || first->first_serial == 1 || first->time.start - slack <= period)
		return false;
	LEDGER_FOREACH(entry, survey->ledger)
		if (entry->of_daemon && entry->first_serial < first->first_serial &&
		    entry->time.end > period)
			return true;
	return first->windows.first > 0;
}

/* The daemon's windows before `oldest`, which may be NULL, are left only in blocks that are never
 * sent. */
static bool pass_coarse(struct survey *survey, const struct ledger_entry *oldest, int64_t *until)
{
	CLEANUP(window_set_deinit) struct window_set left = { 0 };

	for (const struct ledger_entry *part = oldest;
	     part && part < survey->parts + survey->n_parts; part++)
		if (!window_set_add(&left, part->windows))
			return false;
	window_set_settle(&left);
	LEDGER_FOREACH(entry, survey->ledger) {
		struct window_span span = entry->windows;

		if (oldest && run_id_equal(&span.run, &oldest->run))
			span.last = MIN(span.last, oldest->windows.first - 1);
		if (!entry->of_daemon || span.last < span.first ||
		    window_set_overlaps(&left, span) || is_done(survey, span))
			continue;
		if (!window_set_add(&survey->passed, span))
			return false;
		*until = MAX(*until, MIN(entry->time.end, oldest ? oldest->time.start : INT64_MAX));
	}
	return true;
}

static bool pass_expired(struct survey *survey)
{
	struct spool *spool = survey->spool;
	const struct ledger_entry *oldest = survey->parts;
	int64_t until = bookmark_expired_until(spool->bookmark);

	if (until == 0 && !bookmark_is_reached(spool->bookmark))
		notify(spool->notifier,
		       "The store no longer reaches back to the last push: it was replaced, restored or emptied. What had not been pushed by then is missing.");
	if (survey->n_periods > 0 && is_remnant(survey, oldest)) {
		oldest += survey->periods->count;
		memmove(survey->periods, survey->periods + 1,
			--survey->n_periods * sizeof(*survey->periods));
	}
	if (!pass_coarse(survey, survey->n_periods > 0 && oldest->of_daemon ? oldest : NULL,
			 &until))
		return false;
	if (until > 0)
		notify(spool->notifier,
		       bookmark_is_new(spool->bookmark)
			       ? "Samples from before %s are not pushed: the store no longer has them by five minutes."
			       : "Samples from before %s expired before they were pushed; push more often, or raise MaxAge= and MaxSize=.",
		       format_timestamp(until / USEC_PER_SEC * USEC_PER_SEC, true).text);
	spool->report.expired_until = MAX(spool->report.expired_until, until);
	return true;
}

/* They go by the run that brought them, since their origin may be in the store as well. */
static bool pass_copies(struct survey *survey)
{
	size_t before = survey->passed.count;

	LEDGER_FOREACH(entry, survey->ledger) {
		struct window_span span = { entry->run, entry->windows.first, entry->windows.last };

		if (is_copy(entry) && !is_done(survey, span) &&
		    !window_set_add(&survey->passed, span))
			return false;
	}
	if (survey->passed.count > before)
		notify(survey->spool->notifier,
		       "Blocks that were copied from another store are not pushed, since the fleet could count them twice; push that store instead.");
	return true;
}

/* ---- Reading a period ---- */

static void sum_deinit(struct sum *sum)
{
	digest_deinit(&sum->digest);
}

static int finish_block(struct sum *sum, struct error *err)
{
	struct spool *spool = sum->survey->spool;

	if (sum->block.windows == 0)
		return 0;
	spool->report.blocks++;
	spool->report.windows += sum->block.windows;
	widen(&spool->report.taken,
	      (struct interval){ sum->digest.block.start, sum->digest.block.end });
	return fleet_batch_add(sum->batch, &sum->block, spool->known, err);
}

static int add_part(void *userdata, const struct stored_block *stored, struct error *err)
{
	struct sum *sum = userdata;
	struct ledger_block listed = ledger_find(sum->survey->ledger, stored->id);

	if (stored->new_dictionary)
		digest_read_from(&sum->digest, stored->dictionary);
	if (listed.count == 0)
		return 0;
	if (!digest_accepts(&sum->digest, stored->block)) {
		int r = finish_block(sum, err);

		if (r < 0)
			return r;
		digest_deinit(&sum->digest);
		digest_init(&sum->digest);
		digest_read_from(&sum->digest, stored->dictionary);
		sum->block.run = listed.entries->windows.run;
		sum->block.first_window = listed.entries->windows.first;
		sum->block.windows = 0;
	}
	LEDGER_FOREACH(entry, &listed)
		sum->block.windows += MIN(count_windows(entry), UINT32_MAX - sum->block.windows);
	return digest_add(&sum->digest, stored->block) < 0 ? error_oom(err) : 0;
}

/* The parts are of one tier, so that a scan keeps their order. */
static int add_parts(struct sum *sum, struct interval time, struct ledger_block parts,
		     struct error *err)
{
	struct hashmap *unwanted = &sum->survey->unwanted;
	struct store_selection selection = { time.start, time.end, TABLES_ALL,
					     .tiers = TIER_BIT(parts.entries->tier),
					     .skipped = unwanted };

	LEDGER_FOREACH(part, &parts) {
		void *found = hashmap_find(unwanted, &part->block);

		if (found)
			hashmap_remove(unwanted, found);
	}

	int r = store_scan(sum->survey->reader, &selection, add_part, sum, err);

	digest_read_from(&sum->digest, NULL);
	LEDGER_FOREACH(part, &parts)
		if (!hashmap_ensure(unwanted, &part->block, NULL))
			return error_oom(err);
	return r;
}

static int add_period(struct survey *survey, const struct period *period, struct fleet_batch *batch,
		      struct error *err)
{
	const struct ledger_entry *parts = period->entries;
	CLEANUP(sum_deinit) struct sum sum = { .survey = survey, .batch = batch };
	int r = 0;

	digest_init(&sum.digest);
	/* The ledger gives the first window even if its block turns out to be damaged. */
	sum.block = (struct fleet_block){
		.block = &sum.digest.block,
		.dictionary = &sum.digest.dictionary,
		.labels = survey->spool->labels,
		.period = period->start,
		.run = parts->windows.run,
		.first_window = parts->windows.first,
	};
	for (size_t first = 0, end = 0; r >= 0 && first < period->count; first = end) {
		while (end < period->count && parts[end].tier == parts[first].tier)
			end++;
		r = add_parts(&sum, period->time,
			      (struct ledger_block){ parts + first, end - first }, err);
	}
	return r < 0 ? r : finish_block(&sum, err);
}

/* ---- Choosing periods ---- */

static bool is_due(const struct survey *survey, const struct period *period)
{
	LEDGER_FOREACH(part, period)
		if (!is_done(survey, part->windows))
			return true;
	return false;
}

/* The daemon's last period waits for its end and its rollup, but not for a rollup that fails. */
static bool is_open(const struct survey *survey, const struct period *period)
{
	const struct ledger_entry *last = &period->entries[period->count - 1];
	int64_t periods = last->tier == TIER_WINDOW ? 2 : 1;

	if (!survey->running || !last->of_daemon ||
	    (last + 1 < survey->parts + survey->n_parts && last[1].of_daemon))
		return false;
	return period->start > wall_usec() - periods * FLEET_PERIOD_USEC;
}

static void pass_too_old(struct spool *spool, const struct period *period)
{
	if (spool->report.too_old.start == spool->report.too_old.end)
		notify(spool->notifier,
		       "Samples from before %s are not pushed, since the fleet keeps nothing so old; raise that with `pmuctl push --init --keep SPAN`, then push with --resend.",
		       format_timestamp(spool->kept_since, true).text);
	widen(&spool->report.too_old, period->time);
}

static int compare_periods(const void *left, const void *right)
{
	const struct period *a = left, *b = right;

	return COMPARE(a->start, b->start) ?: COMPARE(a->entries, b->entries);
}

static int take_periods(struct survey *survey, struct fleet_batch *batch, struct error *err)
{
	struct spool *spool = survey->spool;

	qsort(survey->periods, survey->n_periods, sizeof(*survey->periods), compare_periods);
	spool->report.waiting = (struct interval){ 0 };
	for (size_t i = 0; i < survey->n_periods; i++) {
		const struct period *period = &survey->periods[i];
		int r = 0;

		if (!is_due(survey, period))
			continue;
		if (is_open(survey, period)) {
			spool->report.waiting = period->time;
			continue;
		}
		if (period->start < spool->kept_since)
			pass_too_old(spool, period);
		else if (!fleet_period_fits(period->start))
			notify(spool->notifier,
			       "Samples from after the year 2104 are not pushed; check the clock.");
		else if (fleet_batch_accepts(batch, period->start))
			r = add_period(survey, period, batch, err);
		else
			return 1;
		if (r < 0)
			return r;
		LEDGER_FOREACH(part, period)
			if (!window_set_add(&survey->passed, part->windows))
				return error_oom(err);
	}
	return 0;
}

int spool_take(struct spool *spool, struct fleet_batch *batch, struct error *err)
{
	struct bookmark *bookmark = spool->bookmark;
	CLEANUP(survey_deinit)
	struct survey survey = {
		.spool = spool,
		.ledger = &bookmark->ledger,
		.unwanted = hashmap_make(sizeof(int64_t), sizeof(int64_t), HASHMAP_LIMIT_MAX),
	};
	struct store_summary summary;

	ledger_deinit(&bookmark->ledger);

	int r = store_reader_open(spool->store, spool->notifier, &survey.reader, err);

	if (r >= 0)
		r = store_summarize(survey.reader, &summary, err);
	if (r >= 0)
		r = store_ledger(survey.reader, &bookmark->ledger, err);
	if (r < 0)
		return r;
	survey.running = summary.running;
	if (!list_parts(&survey) || !list_periods(&survey) || !pass_expired(&survey) ||
	    !pass_copies(&survey))
		return error_oom(err);
	r = take_periods(&survey, batch, err);
	return r < 0 || bookmark_pass(bookmark, &survey.passed) ? r : error_oom(err);
}
