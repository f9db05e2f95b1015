#include "collect/batch.h"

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
	if (spot == 0 || in_kernel != !!(spot & SPOT_KERNEL))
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

	if (spot == 0 || (facts->source.op != MEMORY_NONE && !add_access(batch, view, facts, spot)))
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

static struct branch_tally tally_of(const struct batch *batch, const struct branch_entry *entry,
				    uint64_t from, uint64_t to, uint64_t first)
{
	return (struct branch_tally){
		.ends = from | to << TALLY_SECOND_SPOT,
		.manner =
			first | batch->context | (uint64_t)branch_entry_type(entry) << TALLY_MARKS,
		.counts = counts_of(branch_entry_flags(entry)),
		.cycles = branch_entry_flags(entry).cycles,
	};
}

/* Adds one entry, whatever it takes to find its spots. False if it must become rows. */
static bool add_branch(struct batch *batch, struct viewpoint *view,
		       const struct branch_reader *reader, size_t index)
{
	struct branch_entry entry = branch_entry_at(reader->entries, index);
	struct branch branch;

	if (!branch_at(reader, index, &branch))
		return true;
	if (branch_counters_at(reader, index) != 0)
		return false;

	uint32_t from = spans_find_spot(&batch->spans, view, branch.from);
	uint32_t to = spans_find_spot(&batch->spans, view, branch.to);
	uint32_t first =
		branch.has_range ? spans_find_spot(&batch->spans, view, branch.range_start) : 0;

	if (from == 0 || to == 0 || (branch.has_range && first == 0))
		return false;
	batch->branches[batch->added.branches++] = tally_of(batch, &entry, from, to, first);
	return true;
}

/*
 * The same for the entries below `past` while their spans are known, in a loop without calls. Each
 * target is found once, and is at hand as the next range's start. Returns how many are left.
 */
static __attribute__((noinline)) size_t
add_known_branches(struct batch *batch, const struct branch_reader *reader, size_t past)
{
	const struct branch_reader copy = *reader;
	struct branch_tally *next = batch->branches + batch->added.branches;
	uint64_t start = branch_older_target(copy.entries, past - 1), start_spot = 0;

	if (start != 0 && !spans_recall_spot(&batch->spans, start, &start_spot))
		return past;
	for (; past > 0; past--) {
		struct branch_entry entry = branch_entry_at(copy.entries, past - 1);
		uint64_t from, to;

		if (UNLIKELY(!branch_entry_ran(&entry))) {
			start = 0;
			continue;
		}
		if (!spans_recall_spot(&batch->spans, entry.from, &from) ||
		    !spans_recall_spot(&batch->spans, entry.to, &to))
			break;
		if (!branch_ends_range(&copy, past - 1, &entry, start))
			start_spot = 0;
		*next++ = tally_of(batch, &entry, from, to, start_spot);
		start = entry.to;
		start_spot = to;
	}
	batch->added.branches = next - batch->branches;
	return past;
}

size_t batch_add_branches(struct batch *batch, struct viewpoint *view,
			  const struct branch_reader *reader, uint16_t *ret_left)
{
	size_t past = branch_entry_count(reader->entries), n_left = 0;

	while (past > 0) {
		if (reader->counters.count == 0)
			past = add_known_branches(batch, reader, past);
		if (past > 0 && !add_branch(batch, view, reader, --past))
			ret_left[n_left++] = past;
	}
	return n_left;
}

void batch_keep(struct batch *batch)
{
	struct batch_counts *kept = &batch->kept;

	kept->sites = batch->added.sites;
	kept->accesses = batch->added.accesses;
	kept->branches = batch->added.branches;
	if (MAX(MAX(kept->sites, kept->accesses), kept->branches) >= BATCH_SIZE ||
	    !batch_has_room(batch))
		batch_flush(batch);
}

void batch_drop(struct batch *batch)
{
	batch->added = batch->kept;
}

void batch_flush(struct batch *batch)
{
	if (batch->kept.sites > 0)
		tally_sites(batch->table, batch->sites, batch->kept.sites, &batch->rows);
	if (batch->kept.branches > 0)
		tally_branches(batch->table, batch->branches, batch->kept.branches, &batch->rows);
	if (batch->kept.accesses > 0)
		tally_accesses(batch->table, batch->accesses, batch->kept.accesses, &batch->rows);
	batch->added = batch->kept = (struct batch_counts){ 0 };
}
