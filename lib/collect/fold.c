#include "collect/fold.h"

#include "collect/batch.h"
#include "collect/python.h"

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
	const struct identity *identity; /* of the context's task */
	struct row_context context;
	bool overflowed;

	bool has_trace;
	bool has_places; /* of the facts */
	struct sample_facts facts;
	struct place instruction;
	struct data_place data;

	size_t n_branches;
	struct batch batch;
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

/* Of the next branch, which is decoded already. */
static void locate_branch(struct folder *folder, struct viewpoint *view,
			  const struct sample *sample)
{
	struct located_branch *next = &folder->branches[folder->n_branches++];
	const struct located_branch *newer = folder->n_branches > 1 ? next - 1 : NULL;
	struct branch *branch = &next->branch;

	branch->has_range &= !is_of_guest(sample);
	next->from = locate_in(view, sample, branch->from);
	if (newer && newer->branch.has_range && newer->branch.range_start == branch->to)
		next->to = newer->range_start;
	else
		next->to = locate_in(view, sample, branch->to);
	if (branch->has_range)
		next->range_start = locate_in(view, sample, branch->range_start);
}

static __attribute__((noinline)) void locate_branches(struct folder *folder, struct viewpoint *view,
						      const struct observation *observation,
						      bool may_tally)
{
	const struct origin_event *event = observation->event;
	const struct sample *sample = observation->sample;
	struct branch_reader reader = branch_reader_make(&event->format, sample, event->counters);
	uint16_t left[BRANCH_STACK_MAX];

	if (may_tally && branch_entry_count(reader.entries) <= BRANCH_STACK_MAX) {
		for (size_t i = batch_add_branches(&folder->batch, view, &reader, left); i-- > 0;)
			if (branch_at(&reader, left[i],
				      &folder->branches[folder->n_branches].branch))
				locate_branch(folder, view, sample);
		return;
	}
	while (folder->n_branches < BRANCH_STACK_MAX &&
	       branch_next(&reader, &folder->branches[folder->n_branches].branch))
		locate_branch(folder, view, sample);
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
	if (folder->has_trace) {
		keep_python_places(folder);
		count_stack(folder, sample);
	}
	batch_keep(&folder->batch);
	for (size_t i = 0; i < folder->n_branches; i++)
		count_branch(folder, &folder->branches[i]);
	if (folder->has_places)
		count_facts(folder);
}

/* ---- A sample ---- */

static bool is_same_context(const struct folder *folder, const struct row_context *context,
			    const struct identity *identity)
{
	return folder->identity == identity && folder->context.task != ID_OVERFLOW &&
	       folder->context.event == context->event && folder->context.cpu == context->cpu &&
	       folder->context.flags == context->flags;
}

static void enter_sample(struct folder *folder, struct cpu_table *table,
			 const struct viewpoint *view, const struct observation *observation,
			 bool idle)
{
	const struct sample *sample = observation->sample;
	struct identity *identity = view->running->identity;
	struct row_context context = {
		.event = observation->event->id,
		.cpu = sample->cpu,
		.flags = idle ? ROW_IDLE : 0,
	};
	bool same_table = table == folder->table;

	/* The marker cannot tell. */
	if (observation->excluded && sample->mode == PERF_RECORD_MISC_KERNEL)
		context.flags |= ROW_KERNEL;
	/* The batch is charged to the table's owner, and must not find the room gone. */
	if (!same_table || table->owner != view->pid || !batch_has_room(&folder->batch))
		batch_flush(&folder->batch);
	table->owner = view->pid;
	folder->overflowed = folder->has_places = false;
	folder->n_branches = 0;
	if (same_table && is_same_context(folder, &context, identity))
		return;
	context.task = checked(folder, cpu_table_add_task(table, identity));
	folder->table = folder->batch.table = table;
	folder->identity = identity;
	folder->context = context;
	folder->batch.context = 0;
}

static void locate_sample(struct folder *folder, struct viewpoint *view,
			  const struct observation *observation)
{
	const struct sample *sample = observation->sample;
	struct batch *batch = &folder->batch;
	bool stackless = is_stackless(observation), has_branches = sample->branches.count > 0;
	bool has_facts = sample_facts(&observation->event->ibs, sample, &folder->facts);
	bool may_tally = (stackless || has_branches || has_facts) && !is_of_guest(sample) &&
			 batch_enter(batch, view, &folder->context);

	folder->has_trace = !(may_tally && stackless && batch_add_leaf(batch, view, sample));
	if (has_facts && !(may_tally && batch_add_facts(batch, view, &folder->facts)))
		locate_facts(folder, view, sample);
	if (has_branches)
		locate_branches(folder, view, observation, may_tally);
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
	if (view->pending) {
		batch_drop(&folder->batch);
		return FOLD_PENDING;
	}
	count_sample(folder, observation->sample);
	return folder->overflowed ? FOLD_OVERFLOWED : FOLD_DONE;
}

struct folder *folder_new(void)
{
	struct folder *folder = calloc(1, sizeof(*folder));

	if (folder)
		folder->batch.rows = (struct row_sink){ same_context, add_frame, add_lone_leaf,
							add_row, folder };
	return folder;
}

void folder_free(struct folder *folder)
{
	free(folder);
}

void folder_forget(struct folder *folder)
{
	batch_flush(&folder->batch);
	spans_forget(&folder->batch.spans);
	folder->table = NULL;
}

enum stack_end folder_stack_end(const struct folder *folder)
{
	return folder->has_trace ? folder->trace.end : STACK_ABSENT;
}
