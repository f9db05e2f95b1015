#include "collect/tally.h"

#include "base/hashmap-inline.h"
#include "collect/cpu-table.h"

#define PAGES_MAX ((SPOT_KERNEL >> SPOT_OFFSET_BITS) - 1)

_Static_assert((unsigned)INSTRUCTION_OP_CACHE_MISS <= SITE_TRAITS, "the highest trait");
_Static_assert(sizeof(struct memory_source) == sizeof(uint64_t), "one word of a key");

struct tallied_area {
	struct data_area area;
	uint64_t base; /* the high half of its addresses */
};

#define MAP_OF(type, first_sum, limit) hashmap_make(offsetof(type, first_sum), sizeof(type), limit)
#define SET_OF(type, limit) hashmap_make(sizeof(type), sizeof(type), limit)

void tallies_init(struct tallies *tallies, uint32_t limit)
{
	*tallies = (struct tallies){
		.pages = SET_OF(struct place, PAGES_MAX),
		.areas = SET_OF(struct tallied_area, limit),
		.contexts = SET_OF(struct row_context, UINT16_MAX),
		.branches = MAP_OF(struct branch_tally, counts, limit),
		.sites = MAP_OF(struct site_tally, weight, limit),
		.accesses = MAP_OF(struct access_tally, count, limit),
	};
}

void tallies_deinit(struct tallies *tallies)
{
	hashmap_deinit(&tallies->pages);
	hashmap_deinit(&tallies->areas);
	hashmap_deinit(&tallies->contexts);
	hashmap_deinit(&tallies->branches);
	buffer_deinit(&tallies->full_branches);
	hashmap_deinit(&tallies->sites);
	hashmap_deinit(&tallies->accesses);
}

/* ---- Ids ---- */

uint32_t tally_add_page(struct cpu_table *table, const struct place *page)
{
	uint32_t id = cpu_table_intern(table, &table->tallies.pages, page, page->binary);

	return id << SPOT_OFFSET_BITS | (id != 0 && page->kind == FRAME_KERNEL ? SPOT_KERNEL : 0);
}

uint32_t tally_add_area(struct cpu_table *table, const struct data_area *area, uint64_t address)
{
	struct tallied_area key = { *area, address - (uint32_t)address };

	return cpu_table_intern(table, &table->tallies.areas, &key, area->binary);
}

uint16_t tally_add_context(struct cpu_table *table, const struct row_context *context)
{
	return cpu_table_intern(table, &table->tallies.contexts, context, NULL);
}

/* ---- To rows ---- */

static struct place place_of(const struct tallies *tallies, uint32_t spot)
{
	uint32_t page = (spot & ~SPOT_KERNEL) >> SPOT_OFFSET_BITS;
	struct place place = *(const struct place *)hashmap_at(&tallies->pages, page - 1);

	place.address += spot & SPOT_OFFSET_MASK;
	return place;
}

static struct row_context context_of(const struct tallies *tallies, const struct row_sink *sink,
				     uint16_t id, uint32_t spot, bool exact)
{
	struct row_context context = *(struct row_context *)hashmap_at(&tallies->contexts, id - 1);

	context.flags |= (spot & SPOT_KERNEL ? ROW_KERNEL : 0) | (exact ? ROW_EXACT : 0);
	return sink->context(sink->userdata, context);
}

static void pour_branch(const struct tallies *tallies, const struct branch_tally *tally,
			const struct row_sink *sink)
{
	struct place from = place_of(tallies, tally->ends);
	struct place to = place_of(tallies, tally->ends >> TALLY_SECOND_SPOT);
	struct edge_row edge = {
		.context = context_of(tallies, sink, tally->manner >> TALLY_CONTEXT, tally->ends,
				      true),
		.from = sink->frame(sink->userdata, &from),
		.to = sink->frame(sink->userdata, &to),
		.type = tally->manner >> TALLY_MARKS,
		.count = (uint16_t)(tally->counts >> TALLY_COUNT),
		.mispredicted = (uint16_t)(tally->counts >> TALLY_MISPREDICTED),
		.predicted = (uint16_t)(tally->counts >> TALLY_PREDICTED),
		.cycles = tally->cycles,
		.timed = (uint16_t)(tally->counts >> TALLY_TIMED),
	};

	sink->add(sink->userdata, TABLE_EDGES, &edge);
	if ((uint32_t)tally->manner == 0)
		return;

	struct place first = place_of(tallies, tally->manner);

	if (first.binary != from.binary)
		return;

	struct range_row range = {
		.context = edge.context,
		.first = sink->frame(sink->userdata, &first),
		.last = edge.from,
		.count = edge.count,
		.cycles = edge.cycles,
		.timed = edge.timed,
	};

	sink->add(sink->userdata, TABLE_RANGES, &range);
}

static struct row_context site_context(const struct tallies *tallies, const struct row_sink *sink,
				       uint64_t site)
{
	return context_of(tallies, sink, site >> TALLY_CONTEXT, site,
			  (site >> TALLY_MARKS) & SITE_EXACT);
}

static void pour_site(const struct tallies *tallies, const struct site_tally *tally,
		      const struct row_sink *sink)
{
	struct row_context context = site_context(tallies, sink, tally->site);
	struct place place = place_of(tallies, tally->site);
	uint16_t marks = tally->site >> TALLY_MARKS;

	if (marks & SITE_SAMPLE) {
		struct sample_row row = {
			.context = context,
			.stack = sink->stack(sink->userdata, &place),
			.end = STACK_ABSENT,
			.count = tally->count,
			.weight = tally->weight,
		};

		sink->add(sink->userdata, TABLE_SAMPLES, &row);
	}
	if (marks & SITE_TRAITS) {
		struct instruction_row row = {
			.context = context,
			.frame = sink->frame(sink->userdata, &place),
			.traits = marks & SITE_TRAITS,
			.count = tally->count,
			.latency = tally->latency,
		};

		sink->add(sink->userdata, TABLE_INSTRUCTIONS, &row);
	}
}

static void pour_access(const struct tallies *tallies, const struct access_tally *tally,
			const struct row_sink *sink)
{
	const struct tallied_area *in =
		hashmap_at(&tallies->areas, (tally->data >> TALLY_AREA) - 1);
	struct data_place data = data_place_in(&in->area, in->base + (uint32_t)tally->data);
	struct place place = place_of(tallies, tally->site);
	struct access_row row = {
		.context = site_context(tallies, sink, tally->site),
		.frame = sink->frame(sink->userdata, &place),
		.data = data.place.kind == FRAME_DATA ? sink->frame(sink->userdata, &data.place)
						      : 0,
		.space = data.space,
		.offset = data.offset,
		.bucket = (tally->site >> TALLY_MARKS) & ~SITE_EXACT,
		.count = tally->count,
		.latency = tally->latency,
	};

	memcpy(&row.source, &tally->source, sizeof(row.source));
	sink->add(sink->userdata, TABLE_ACCESSES, &row);
}

void tallies_pour(const struct tallies *tallies, const struct row_sink *sink)
{
	const struct branch_tally *full = (const void *)tallies->full_branches.data;

	for (size_t i = 0; i < tallies->full_branches.size / sizeof(*full); i++)
		pour_branch(tallies, &full[i], sink);
	HASHMAP_FOREACH(const struct site_tally, tally, &tallies->sites)
		pour_site(tallies, tally, sink);
	HASHMAP_FOREACH(const struct branch_tally, tally, &tallies->branches)
		pour_branch(tallies, tally, sink);
	HASHMAP_FOREACH(const struct access_tally, tally, &tallies->accesses)
		pour_access(tallies, tally, sink);
}

/* ---- Counting ---- */

/* How many lookups ahead each of the two cache misses of one is started. */
#define AHEAD ((size_t)16)

struct tally_kind {
	size_t key_size;
	size_t size;
	/* Adds one occurrence to its entry, which is NULL if the table has no room for one. */
	void (*add)(struct tallies *tallies, void *sum, const void *one,
		    const struct row_sink *sink);
};

static __always_inline uint32_t find_candidate(const struct hashmap *map, struct tally_kind kind,
					       uint32_t hash)
{
	uint32_t candidate = hashmap_candidate(map, hash);

	if (LIKELY(candidate != 0)) {
		const uint8_t *end = map->entries + candidate * kind.size;

		__builtin_prefetch(end - kind.size);
		__builtin_prefetch(end - 1);
	}
	return candidate;
}

static __always_inline void count_one(struct cpu_table *table, struct hashmap *map,
				      struct tally_kind kind, const void *one, uint32_t hash,
				      uint32_t candidate, const struct row_sink *sink)
{
	uint8_t *end = map->entries + candidate * kind.size;

	if (LIKELY(candidate != 0 && memcmp(end - kind.size, one, kind.key_size) == 0))
		kind.add(&table->tallies, end - kind.size, one, sink);
	else
		kind.add(&table->tallies, cpu_table_ensure(table, map, one, hash), one, sink);
}

struct pipeline {
	const uint8_t *ones;
	size_t count;
	uint32_t *hashes;
	uint32_t *candidates;
};

/* Moves three lookups on by a stage each. Unless `is_full`, some of the three may not exist. */
static __always_inline void step(struct cpu_table *table, struct hashmap *map,
				 struct tally_kind kind, struct pipeline line, size_t first,
				 bool is_full, const struct row_sink *sink)
{
	size_t second = first - AHEAD, third = second - AHEAD;
	const struct hashmap index = *map;

	if (is_full || first < line.count) {
		line.hashes[first] = hashmap_hash(line.ones + first * kind.size, kind.key_size);
		hashmap_prefetch(&index, line.hashes[first]);
	}
	if (is_full || (first >= AHEAD && second < line.count))
		line.candidates[second] = find_candidate(&index, kind, line.hashes[second]);
	if (is_full || (first >= 2 * AHEAD && third < line.count))
		count_one(table, map, kind, line.ones + third * kind.size, line.hashes[third],
			  line.candidates[third], sink);
}

/* A pipeline, so that the cache misses overlap. It is compiled once for each kind. */
static __always_inline void count_all(struct cpu_table *table, struct hashmap *map,
				      struct tally_kind kind, const void *ones, size_t count,
				      const struct row_sink *sink)
{
	uint32_t hashes[TALLIES_MAX], candidates[TALLIES_MAX];
	struct pipeline line = { ones, count, hashes, candidates };
	size_t i = 0;

	if (!hashmap_restore(map)) {
		for (; i < count; i++)
			kind.add(&table->tallies, NULL, line.ones + i * kind.size, sink);
		return;
	}
	for (; i < 2 * AHEAD; i++)
		step(table, map, kind, line, i, false, sink);
	for (; i < count; i++)
		step(table, map, kind, line, i, true, sink);
	for (; i < count + 2 * AHEAD; i++)
		step(table, map, kind, line, i, false, sink);
}

static __attribute__((cold)) void start_again(struct tallies *tallies, struct branch_tally *sum,
					      const struct row_sink *sink)
{
	buffer_append(&tallies->full_branches, sum, sizeof(*sum));
	if (tallies->full_branches.failed)
		pour_branch(tallies, sum, sink);
	sum->counts = sum->cycles = 0;
}

static inline void add_branch(struct tallies *tallies, void *entry, const void *addend,
			      const struct row_sink *sink)
{
	const struct branch_tally *one = addend;
	struct branch_tally *sum = entry;

	if (!sum) {
		pour_branch(tallies, one, sink);
		return;
	}
	if ((uint16_t)(sum->counts >> TALLY_COUNT) == UINT16_MAX)
		start_again(tallies, sum, sink);
	sum->counts += one->counts;
	sum->cycles += one->cycles;
}

static inline void add_site(struct tallies *tallies, void *entry, const void *addend,
			    const struct row_sink *sink)
{
	const struct site_tally *one = addend;
	struct site_tally *sum = entry;

	if (!sum) {
		pour_site(tallies, one, sink);
		return;
	}
	if (sum->count == UINT32_MAX || one->latency > UINT32_MAX - sum->latency) {
		pour_site(tallies, sum, sink);
		sum->weight = sum->count = sum->latency = 0;
	}
	sum->count++;
	sum->weight = add_saturating(sum->weight, one->weight);
	sum->latency += one->latency;
}

static inline void add_access(struct tallies *tallies, void *entry, const void *addend,
			      const struct row_sink *sink)
{
	const struct access_tally *one = addend;
	struct access_tally *sum = entry;

	if (!sum) {
		pour_access(tallies, one, sink);
		return;
	}
	if (sum->count == UINT32_MAX || one->latency > UINT32_MAX - sum->latency) {
		pour_access(tallies, sum, sink);
		sum->count = sum->latency = 0;
	}
	sum->count++;
	sum->latency += one->latency;
}

#define KIND_OF(type, first_sum, add) \
	((struct tally_kind){ offsetof(type, first_sum), sizeof(type), add })

void tally_branches(struct cpu_table *table, const struct branch_tally *branches, size_t count,
		    const struct row_sink *sink)
{
	count_all(table, &table->tallies.branches, KIND_OF(struct branch_tally, counts, add_branch),
		  branches, count, sink);
}

void tally_sites(struct cpu_table *table, const struct site_tally *sites, size_t count,
		 const struct row_sink *sink)
{
	count_all(table, &table->tallies.sites, KIND_OF(struct site_tally, weight, add_site), sites,
		  count, sink);
}

void tally_accesses(struct cpu_table *table, const struct access_tally *accesses, size_t count,
		    const struct row_sink *sink)
{
	count_all(table, &table->tallies.accesses, KIND_OF(struct access_tally, count, add_access),
		  accesses, count, sink);
}
