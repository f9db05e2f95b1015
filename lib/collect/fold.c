#include "collect/fold.h"

#include "base/hashmap-inline.h"
#include "collect/python.h"
#include "collect/spans.h"
#include "record/memory.h"

struct located_branch {
	struct branch branch;
	struct place from;
	struct place to;
	struct place range_start;
};

/*
 * Everything is located before anything is counted, so that a sample can wait and be retried. Each
 * part of it becomes a tally if it can, and else keeps its places for a row.
 */
struct folder {
	struct cpu_table *table;
	struct row_context context;
	uint64_t tally_context; /* its id, in position; 0 if nothing of the sample is tallied */
	struct row_sink rows;   /* the table's */
	bool overflowed;

	bool has_trace;
	bool has_places; /* of the facts */
	struct sample_facts facts;
	struct place instruction;
	struct data_place data;

	struct site_tally sites[2];
	uint32_t site_hashes[2];
	size_t n_sites;
	struct access_tally access;
	uint32_t access_hash;
	bool has_access;

	size_t n_counted;
	size_t n_branches;
	struct spans spans;
	struct counted_branch counted[BRANCH_STACK_MAX];
	struct located_branch branches[BRANCH_STACK_MAX];
	struct trace trace;
};

/* ---- Locating ---- */

/* IBS cannot leave guests out, and no mapping or symbol of the host explains their addresses. */
static bool is_of_guest(const struct sample *sample)
{
	return sample->mode == PERF_RECORD_MISC_GUEST_KERNEL ||
	       sample->mode == PERF_RECORD_MISC_GUEST_USER;
}

static struct place locate_in(struct viewpoint *view, const struct sample *sample, uint64_t address)
{
	return is_of_guest(sample) ? place_marker(MARKER_GUEST) : locate_any(view, address);
}

static bool is_stackless(const struct observation *observation)
{
	const struct sample *sample = observation->sample;

	return !observation->copy && sample->callchain.count == 0 && sample->user_regs.count == 0 &&
	       !branch_is_call_stack(&observation->event->format);
}

static void locate_branch(struct folder *folder, struct viewpoint *view,
			  const struct sample *sample, struct branch_reader reader, size_t index)
{
	struct located_branch *next = &folder->branches[folder->n_branches];
	const struct located_branch *newer = folder->n_branches > 0 ? next - 1 : NULL;
	struct branch *branch = &next->branch;

	if (!branch_at(&reader, index, branch))
		return;
	branch_unpack_counters(reader.layout, branch_counters_at(&reader, index), branch);
	branch->has_range &= !is_of_guest(sample);
	next->from = locate_in(view, sample, branch->from);
	if (newer && newer->branch.has_range && newer->branch.range_start == branch->to)
		next->to = newer->range_start;
	else
		next->to = locate_in(view, sample, branch->to);
	if (branch->has_range)
		next->range_start = locate_in(view, sample, branch->range_start);
	folder->n_branches++;
}

static __always_inline bool spot_branch(struct folder *folder, struct viewpoint *view,
					const struct branch *branch, struct counted_branch *ret)
{
	struct spans *spans = &folder->spans;
	uint64_t from = spans_find_spot(spans, view, branch->from);
	uint64_t to = spans_find_spot(spans, view, branch->to);
	uint64_t first = branch->has_range ? spans_find_spot(spans, view, branch->range_start) : 0;

	if (!is_spot(from) || !is_spot(to) || (branch->has_range && !is_spot(first)))
		return false;

	uint64_t key[] = {
		from | to << TALLY_SECOND_SPOT,
		first | folder->tally_context | (uint64_t)branch->type << TALLY_MARKS,
	};

	ret->hash = hashmap_hash(key, sizeof(key));
	hashmap_prefetch(&folder->table->tallies.branches, ret->hash);
	ret->tally = (struct branch_tally){
		.ends = key[0],
		.manner = key[1],
		.counts = UINT64_C(1) << TALLY_COUNT |
			  (uint64_t)branch->mispredicted << TALLY_MISPREDICTED |
			  (uint64_t)branch->predicted << TALLY_PREDICTED |
			  (uint64_t)(branch->cycles > 0) << TALLY_TIMED,
		.cycles = branch->cycles,
	};
	return true;
}

static __attribute__((noinline)) void locate_branches(struct folder *folder, struct viewpoint *view,
						      const struct observation *observation)
{
	const struct origin_event *event = observation->event;
	const struct branch_reader reader =
		branch_reader_make(&event->format, observation->sample, event->counters);
	struct counted_branch *next = folder->counted;

	for (size_t i = 0; i < branch_entry_count(reader.entries) &&
			   next - folder->counted + folder->n_branches < BRANCH_STACK_MAX;
	     i++) {
		struct branch branch;

		if (!branch_at(&reader, i, &branch))
			continue;
		if (folder->tally_context != 0 && branch_counters_at(&reader, i) == 0 &&
		    spot_branch(folder, view, &branch, next))
			next++;
		else
			locate_branch(folder, view, observation->sample, reader, i);
	}
	folder->n_counted = next - folder->counted;
}

static uint64_t site_word(const struct folder *folder, uint32_t spot, bool exact, uint64_t marks)
{
	return spot | folder->tally_context | (marks | (exact ? SITE_EXACT : 0)) << TALLY_MARKS;
}

static bool spot_leaf(struct folder *folder, struct viewpoint *view, const struct sample *sample)
{
	bool in_kernel = sample->mode == PERF_RECORD_MISC_KERNEL;

	/* A spot goes by the address alone, and a leaf by the sample's mode. */
	if (!in_kernel && sample->mode != PERF_RECORD_MISC_USER)
		return false;

	uint32_t spot = spans_find_spot(&folder->spans, view, sample->ip);

	if (!is_spot(spot) || in_kernel != !!(spot & SPOT_KERNEL))
		return false;
	folder->sites[folder->n_sites++] = (struct site_tally){
		.site = site_word(folder, spot, sample->exact, SITE_SAMPLE),
		.weight = sample->period,
		.count = 1,
	};
	return true;
}

static bool spot_access(struct folder *folder, struct viewpoint *view, uint32_t spot)
{
	const struct sample_facts *facts = &folder->facts;
	uint64_t area = spans_find_area(&folder->spans, view, facts->address);
	uint64_t key[3] = {
		site_word(folder, spot, facts->exact, latency_bucket(facts->latency)),
		(uint32_t)facts->address | area << TALLY_AREA,
	};

	if (area == 0 || facts->latency > UINT32_MAX)
		return false;
	memcpy(&key[2], &facts->source, sizeof(facts->source));
	folder->access_hash = hashmap_hash(key, sizeof(key));
	hashmap_prefetch(&folder->table->tallies.accesses, folder->access_hash);
	folder->access = (struct access_tally){ key[0], key[1], key[2], 1, facts->latency };
	folder->has_access = true;
	return true;
}

static bool spot_facts(struct folder *folder, struct viewpoint *view)
{
	const struct sample_facts *facts = &folder->facts;
	uint32_t spot = spans_find_spot(&folder->spans, view, facts->ip);
	struct site_tally *site = folder->sites;

	if (!is_spot(spot) || (facts->source.op != MEMORY_NONE && !spot_access(folder, view, spot)))
		return false;
	if (facts->traits == 0)
		return true;
	/* Mostly the sample's own tally serves for both. */
	if (folder->n_sites == 0 ||
	    site->site != site_word(folder, spot, facts->exact, SITE_SAMPLE)) {
		site = &folder->sites[folder->n_sites++];
		*site = (struct site_tally){ site_word(folder, spot, facts->exact, 0), .count = 1 };
	}
	site->site |= (uint64_t)facts->traits << TALLY_MARKS;
	site->latency = facts->instruction_latency;
	return true;
}

static void locate_facts(struct folder *folder, struct viewpoint *view, const struct sample *sample)
{
	const struct sample_facts *facts = &folder->facts;

	folder->has_places = true;
	folder->instruction = locate_in(view, sample, facts->ip);
	if (facts->source.op == MEMORY_NONE)
		return;

	uint64_t address = is_of_guest(sample) ? 0 : facts->address;
	struct data_area area = locate_data(view, address, &(struct reach){ 0 });

	folder->data = data_place_in(&area, address);
}

/* ---- Counting ---- */

static uint32_t checked(struct folder *folder, uint32_t id)
{
	folder->overflowed |= id == ID_OVERFLOW;
	return id;
}

static struct row_context same_context(UNUSED void *userdata, struct row_context context)
{
	return context;
}

static uint32_t add_frame(void *userdata, const struct place *place)
{
	struct folder *folder = userdata;

	return checked(folder, cpu_table_add_frame(folder->table, place));
}

static uint32_t add_lone_leaf(void *userdata, const struct place *leaf)
{
	struct folder *folder = userdata;
	uint32_t stack = checked(folder, cpu_table_add_stack(folder->table, leaf, 1));

	return stack != ID_OVERFLOW ? stack : cpu_table_add_leaf(folder->table, leaf);
}

static void add_row(void *userdata, enum table which, const void *row)
{
	struct folder *folder = userdata;

	folder->overflowed |= !cpu_table_add_row(folder->table, which, row);
}

static struct row_context context_at(const struct folder *folder, const struct place *place,
				     bool exact)
{
	struct row_context context = folder->context;

	context.flags |= (place->kind == FRAME_KERNEL ? ROW_KERNEL : 0) | (exact ? ROW_EXACT : 0);
	return context;
}

static void keep_python_places(struct folder *folder)
{
	struct trace *trace = &folder->trace;

	for (size_t i = 0; trace->python.count > 0 && i < trace->count; i++)
		if (trace->places[i].kind == FRAME_PYTHON &&
		    !python_keep_place(folder->table, &trace->python, &trace->places[i]))
			folder->overflowed = true;
}

static void count_stack(struct folder *folder, const struct sample *sample)
{
	const struct trace *trace = &folder->trace;
	struct sample_row row = {
		.context = context_at(folder, &trace->places[0], sample->exact),
		.stack = checked(folder,
				 cpu_table_add_stack(folder->table, trace->places, trace->count)),
		.end = trace->end,
		.count = 1,
		.weight = sample->period,
	};

	if (row.stack == ID_OVERFLOW) {
		row.stack = cpu_table_add_leaf(folder->table, &trace->places[0]);
		row.end = row.end == STACK_ABSENT ? STACK_ABSENT : STACK_TRUNCATED;
	}
	add_row(folder, TABLE_SAMPLES, &row);
}

static void count_range(struct folder *folder, const struct located_branch *located,
			const struct edge_row *edge)
{
	const struct branch *branch = &located->branch;
	struct range_row range = {
		.context = edge->context,
		.first = add_frame(folder, &located->range_start),
		.last = edge->from,
		.count = 1,
		.cycles = edge->cycles,
		.timed = edge->timed,
	};

	for (size_t i = 0; i < BRANCH_COUNTERS_MAX; i++) {
		range.counters[i] = branch->counters[i];
		range.saturated[i] = branch->saturated >> i & 1;
	}
	add_row(folder, TABLE_RANGES, &range);
}

static void count_branch(struct folder *folder, const struct located_branch *located)
{
	const struct branch *branch = &located->branch;
	struct edge_row edge = {
		.context = context_at(folder, &located->from, true),
		.from = add_frame(folder, &located->from),
		.to = add_frame(folder, &located->to),
		.type = branch->type,
		.count = 1,
		.mispredicted = branch->mispredicted,
		.predicted = branch->predicted,
		.cycles = branch->cycles,
		.timed = branch->cycles > 0,
	};

	add_row(folder, TABLE_EDGES, &edge);
	if (branch->has_range && located->range_start.binary == located->from.binary)
		count_range(folder, located, &edge);
}

static void count_facts(struct folder *folder)
{
	const struct sample_facts *facts = &folder->facts;
	uint32_t frame = add_frame(folder, &folder->instruction);
	struct row_context context = context_at(folder, &folder->instruction, facts->exact);

	if (facts->traits != 0) {
		struct instruction_row row = {
			.context = context,
			.frame = frame,
			.traits = facts->traits,
			.count = 1,
			.latency = facts->instruction_latency,
		};

		add_row(folder, TABLE_INSTRUCTIONS, &row);
	}
	if (facts->source.op != MEMORY_NONE) {
		const struct data_place *data = &folder->data;
		struct access_row row = {
			.context = context,
			.frame = frame,
			.data = data->place.kind == FRAME_DATA ? add_frame(folder, &data->place)
							       : 0,
			.space = data->space,
			.offset = data->offset,
			.source = facts->source,
			.bucket = latency_bucket(facts->latency),
			.count = 1,
			.latency = facts->latency,
		};

		add_row(folder, TABLE_ACCESSES, &row);
	}
}

static void count_sample(struct folder *folder, const struct sample *sample)
{
	struct cpu_table *table = folder->table;

	if (folder->has_trace) {
		keep_python_places(folder);
		count_stack(folder, sample);
	}
	if (folder->n_counted > 0)
		tally_branches(table, folder->counted, folder->n_counted, &folder->rows);
	for (size_t i = 0; i < folder->n_sites; i++)
		tally_site(table, &folder->sites[i], folder->site_hashes[i], &folder->rows);
	if (folder->has_access)
		tally_access(table, &folder->access, folder->access_hash, &folder->rows);
	for (size_t i = 0; i < folder->n_branches; i++)
		count_branch(folder, &folder->branches[i]);
	if (folder->has_places)
		count_facts(folder);
}

/* ---- A sample ---- */

static void enter_sample(struct folder *folder, struct cpu_table *table,
			 const struct viewpoint *view, const struct observation *observation,
			 bool idle)
{
	const struct sample *sample = observation->sample;

	folder->table = table;
	table->owner = view->pid;
	folder->overflowed = folder->has_places = folder->has_access = false;
	folder->n_branches = folder->n_counted = folder->n_sites = 0;
	folder->tally_context = 0;
	folder->context = (struct row_context){
		.event = observation->event->id,
		.task = checked(folder, cpu_table_add_task(table, view->running->identity)),
		.cpu = sample->cpu,
		.flags = idle ? ROW_IDLE : 0,
	};
	/* The marker cannot tell. */
	if (observation->excluded && sample->mode == PERF_RECORD_MISC_KERNEL)
		folder->context.flags |= ROW_KERNEL;
}

static void locate_sample(struct folder *folder, struct viewpoint *view,
			  const struct observation *observation)
{
	const struct sample *sample = observation->sample;
	bool stackless = is_stackless(observation), has_branches = sample->branches.count > 0;
	bool has_facts = sample_facts(&observation->event->ibs, sample, &folder->facts);

	if ((stackless || has_branches || has_facts) && !is_of_guest(sample)) {
		folder->tally_context = (uint64_t)tally_add_context(folder->table, folder->context)
					<< TALLY_CONTEXT;
		spans_enter(&folder->spans, folder->table, view->running);
	}

	bool may_tally = folder->tally_context != 0;

	folder->has_trace = !(may_tally && stackless && spot_leaf(folder, view, sample));
	if (has_facts && !(may_tally && spot_facts(folder, view)))
		locate_facts(folder, view, sample);
	for (size_t i = 0; i < folder->n_sites; i++) {
		folder->site_hashes[i] = hashmap_hash(&folder->sites[i].site, sizeof(uint64_t));
		hashmap_prefetch(&folder->table->tallies.sites, folder->site_hashes[i]);
	}
	if (has_branches)
		locate_branches(folder, view, observation);
}

enum fold_result fold_sample(struct folder *folder, struct cpu_table *table, struct viewpoint *view,
			     const struct observation *observation, bool idle)
{
	enter_sample(folder, table, view, observation, idle);
	if (observation->excluded)
		folder->has_trace = true;
	else
		locate_sample(folder, view, observation);
	if (folder->has_trace)
		trace_make(&folder->trace, view, observation);
	if (view->pending)
		return FOLD_PENDING;
	count_sample(folder, observation->sample);
	return folder->overflowed ? FOLD_OVERFLOWED : FOLD_DONE;
}

struct folder *folder_new(void)
{
	struct folder *folder = calloc(1, sizeof(*folder));

	if (folder)
		folder->rows = (struct row_sink){ same_context, add_frame, add_lone_leaf, add_row,
						  folder };
	return folder;
}

void folder_free(struct folder *folder)
{
	free(folder);
}

void folder_forget(struct folder *folder)
{
	spans_forget(&folder->spans);
}

enum stack_end folder_stack_end(const struct folder *folder)
{
	return folder->has_trace ? folder->trace.end : STACK_ABSENT;
}
