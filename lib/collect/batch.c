#include "collect/batch.h"

bool batch_enter(struct batch *batch, const struct viewpoint *view,
		 const struct row_context *context)
{
	batch->context = (uint64_t)tally_add_context(batch->table, context) << TALLY_CONTEXT;
	spans_enter(&batch->spans, batch->table, view->running);
	return batch->context != 0;
}

static uint64_t site_word(const struct batch *batch, uint32_t spot, bool exact, uint64_t marks)
{
	return spot | batch->context | (marks | (exact ? SITE_EXACT : 0)) << TALLY_MARKS;
}

bool batch_add_leaf(struct batch *batch, struct viewpoint *view, const struct sample *sample)
{
	bool in_kernel = sample->mode == PERF_RECORD_MISC_KERNEL;

	if (!in_kernel && sample->mode != PERF_RECORD_MISC_USER)
		return false;

	uint32_t spot = spans_find_spot(&batch->spans, view, sample->ip);

	/* A spot goes by the address alone, and a leaf by the sample's mode. */
	if (!is_spot(spot) || in_kernel != !!(spot & SPOT_KERNEL))
		return false;
	batch->sites[batch->added.sites++] = (struct site_tally){
		.site = site_word(batch, spot, sample->exact, SITE_SAMPLE),
		.weight = sample->period,
		.count = 1,
	};
	return true;
}

static bool add_access(struct batch *batch, struct viewpoint *view,
		       const struct sample_facts *facts, uint32_t spot)
{
	uint64_t area = spans_find_area(&batch->spans, view, facts->address);
	struct access_tally access = {
		.site = site_word(batch, spot, facts->exact, latency_bucket(facts->latency)),
		.data = (uint32_t)facts->address | area << TALLY_AREA,
		.count = 1,
		.latency = facts->latency,
	};

	if (area == 0 || facts->latency > UINT32_MAX)
		return false;
	memcpy(&access.source, &facts->source, sizeof(access.source));
	batch->accesses[batch->added.accesses++] = access;
	return true;
}

bool batch_add_facts(struct batch *batch, struct viewpoint *view, const struct sample_facts *facts)
{
	uint32_t spot = spans_find_spot(&batch->spans, view, facts->ip);
	struct site_tally *site = &batch->sites[batch->kept.sites];

	if (!is_spot(spot) ||
	    (facts->source.op != MEMORY_NONE && !add_access(batch, view, facts, spot)))
		return false;
	if (facts->traits == 0)
		return true;
	/* Mostly the leaf's tally serves for both. */
	if (batch->added.sites == batch->kept.sites ||
	    site->site != site_word(batch, spot, facts->exact, SITE_SAMPLE)) {
		site = &batch->sites[batch->added.sites++];
		*site = (struct site_tally){ site_word(batch, spot, facts->exact, 0), .count = 1 };
	}
	site->site |= (uint64_t)facts->traits << TALLY_MARKS;
	site->latency = facts->instruction_latency;
	return true;
}

#define ONE(field) (UINT64_C(1) << TALLY_##field)

static uint64_t counts_of(struct branch_flags flags)
{
	static const uint64_t verdicts[] = {
		[VERDICT_NONE] = ONE(COUNT),
		[VERDICT_MISPREDICTED] = ONE(COUNT) | ONE(MISPREDICTED),
		[VERDICT_PREDICTED] = ONE(COUNT) | ONE(PREDICTED),
		[VERDICT_BOTH] = ONE(COUNT) | ONE(MISPREDICTED),
	};

	return verdicts[flags.verdict] | (uint64_t)(flags.cycles > 0) << TALLY_TIMED;
}

/* From the oldest on, so that each target is found once, and is at hand as the next range's start.
 */
size_t batch_add_branches(struct batch *batch, struct viewpoint *view,
			  const struct branch_reader *reader, uint16_t *ret_left)
{
	const struct words entries = reader->entries;
	struct branch_tally *end = batch->branches + branch_entry_count(entries), *next = end;
	uint64_t start = 0;
	uint32_t start_spot = 0;
	size_t n_left = 0;

	for (size_t i = branch_entry_count(entries); i-- > 0;) {
		struct branch_entry entry = branch_entry_at(entries, i);

		if (!branch_entry_ran(&entry)) {
			start = 0;
			continue;
		}

		uint64_t from = spans_find_spot(&batch->spans, view, entry.from);
		uint64_t to = spans_find_spot(&batch->spans, view, entry.to);
		uint64_t first = branch_ends_range(reader, i, &entry, start) ? start_spot : 0;

		start = entry.to;
		start_spot = to | !is_spot(to); /* never 0, which stands for no range */
		if (UNLIKELY(!is_spot(from) || !is_spot(to) || (first != 0 && !is_spot(first)) ||
			     branch_counters_at(reader, i) != 0)) {
			ret_left[n_left++] = i;
			continue;
		}
		*--next = (struct branch_tally){
			.ends = from | to << TALLY_SECOND_SPOT,
			.manner = first | batch->context |
				  (uint64_t)branch_entry_type(&entry) << TALLY_MARKS,
			.counts = counts_of(branch_entry_flags(&entry)),
			.cycles = branch_entry_flags(&entry).cycles,
		};
	}
	batch->first_branch = next - batch->branches;
	batch->n_branches = end - next;
	return n_left;
}

void batch_keep(struct batch *batch)
{
	if (batch->n_branches > 0)
		tally_branches(batch->table, batch->branches + batch->first_branch,
			       batch->n_branches, &batch->rows);
	batch->n_branches = 0;
	batch->kept.sites = batch->added.sites;
	batch->kept.accesses = batch->added.accesses;
	if (MAX(batch->kept.sites, batch->kept.accesses) >= BATCH_SITES || !batch_has_room(batch))
		batch_flush(batch);
}

void batch_drop(struct batch *batch)
{
	batch->n_branches = 0;
	batch->added = batch->kept;
}

void batch_flush(struct batch *batch)
{
	if (batch->kept.sites > 0)
		tally_sites(batch->table, batch->sites, batch->kept.sites, &batch->rows);
	if (batch->kept.accesses > 0)
		tally_accesses(batch->table, batch->accesses, batch->kept.accesses, &batch->rows);
	batch->added = batch->kept = (struct batch_counts){ 0 };
}
