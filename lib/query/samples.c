#include "query/samples.h"

#include <math.h>

#include "base/clock.h"
#include "query/functions.h"
#include "query/leaves.h"

#define NOISE_SIGMAS 3

/* Samples arrive about as a Poisson process does, so a count's variance is the count expected. */
bool tally_differs(const struct tally *a, double a_amount, double a_exposure, const struct tally *b,
		   double b_amount, double b_exposure)
{
	double samples = (double)a->samples + (double)b->samples, amount = a_amount + b_amount;
	double rate = amount / (a_exposure + b_exposure);
	double variance = rate * (amount / samples) * (1 / a_exposure + 1 / b_exposure);

	return fabs(a_amount / a_exposure - b_amount / b_exposure) > NOISE_SIGMAS * sqrt(variance);
}

struct breakdown breakdown_make(const struct grouping *grouping, bool stacks)
{
	return (struct breakdown){
		.grouping = *grouping,
		.stacks = stacks,
		.rows = hashmap_make(sizeof(struct breakdown_key), sizeof(struct breakdown_row),
				     HASHMAP_LIMIT_MAX),
	};
}

void breakdown_deinit(struct breakdown *breakdown)
{
	hashmap_deinit(&breakdown->rows);
}

struct order {
	const struct query *query;
	const struct grouping *grouping;
};

static int compare_rows(const void *left, const void *right, void *userdata)
{
	const struct breakdown_row *a = left, *b = right;
	const struct order *order = userdata;

	for (size_t i = 0; i < order->grouping->count; i++)
		if (order->grouping->keys[i] == KEY_TIME &&
		    a->key.group.values[i] != b->key.group.values[i])
			return COMPARE(a->key.group.values[i], b->key.group.values[i]);
	/* The weights of different events do not compare. */
	if (grouping_has(order->grouping, KEY_EVENT) && a->tally.samples != b->tally.samples)
		return COMPARE(b->tally.samples, a->tally.samples);
	return tally_compare(&a->tally, &b->tally)
		       ?: query_compare_groups(order->query, order->grouping, &a->key.group,
					       &b->key.group);
}

struct breakdown_row *breakdown_sort(const struct breakdown *breakdown, const struct query *query)
{
	struct order order = { .query = query, .grouping = &breakdown->grouping };
	struct breakdown_row *rows = calloc(breakdown->rows.count + 1, sizeof(*rows));

	if (rows && breakdown->rows.count > 0) {
		memcpy(rows, breakdown->rows.entries, breakdown->rows.count * sizeof(*rows));
		qsort_r(rows, breakdown->rows.count, sizeof(*rows), compare_rows, &order);
	}
	return rows;
}

struct collection {
	struct query *query;
	struct breakdown *const *breakdowns;
	size_t count;
	struct sample_sums sums;
	bool mixed;
	bool untimed;         /* some samples weigh nothing, for want of CPU time */
	unsigned by_leaf;     /* bits for the breakdowns that leaves_visit() fills */
	unsigned by_function; /* and for those with a function counter */
	bool gaps_by_stack;   /* inlined calls are looked for in stacks, which say less */
	struct leaf_gaps gaps;
};

/* The idle loop has no CPU time, but a clock tells how long it ran. */
static uint64_t weigh_by_time(struct collection *collection, const struct row_context *context,
			      const struct tally *own)
{
	const struct dictionary *dictionary = collection->query->segment.dictionary;
	double weight = round(own->seconds * NSEC_PER_SEC / collection->sums.time_unit);

	if ((context->flags & ROW_IDLE) &&
	    dictionary_event(dictionary, context->event)->unit == UNIT_NANOSECONDS)
		return own->weight / collection->sums.time_unit;
	if (isnan(weight)) {
		collection->untimed = true;
		return 0;
	}
	return weight < 0x1p64 ? (uint64_t)weight : UINT64_MAX;
}

static struct tally common_tally(struct collection *collection, const struct row_context *context,
				 const struct tally *own)
{
	/* Different events sample the same time twice. */
	struct tally common =
		collection->mixed ? (struct tally){ own->samples, own->samples, NAN } : *own;

	if (collection->sums.time_unit != 0)
		common.weight = weigh_by_time(collection, context, own);
	return common;
}

static bool goes_by_context(const struct breakdown *breakdown)
{
	for (size_t i = 0; i < breakdown->grouping.count; i++)
		if (breakdown->grouping.keys[i] >= KEY_SYMBOL &&
		    breakdown->grouping.keys[i] != KEY_TIME)
			return false;
	return !breakdown->stacks;
}

static struct breakdown_row *find_row(struct query *query, struct breakdown *breakdown,
				      const struct sample_row *row, uint32_t leaf)
{
	if (breakdown->current != 0)
		return hashmap_at(&breakdown->rows, breakdown->current - 1);

	struct breakdown_key key = {
		.group = query_group(query, &breakdown->grouping, &row->context, leaf),
		.stack = breakdown->stacks ? query_function_stack(query, row->stack) : 0,
	};
	struct breakdown_row *sum = hashmap_ensure(&breakdown->rows, &key, NULL);

	if (sum && goes_by_context(breakdown))
		breakdown->current = hashmap_index(&breakdown->rows, sum) + 1;
	return sum;
}

/* `which` has a bit for each breakdown to add to. */
static bool break_down(struct collection *collection, unsigned which, const struct sample_row *row,
		       uint32_t leaf, const struct tally *common, const struct tally *own)
{
	for (size_t i = 0; i < collection->count; i++) {
		struct breakdown *breakdown = collection->breakdowns[i];

		if (!(which >> i & 1))
			continue;
		if (breakdown->visit) {
			if (!breakdown->visit(breakdown->userdata, row, common))
				return false;
			continue;
		}
		if (breakdown->functions) {
			if (!function_counter_add(breakdown->functions, collection->query,
						  row->stack, common))
				return false;
			continue;
		}

		struct breakdown_row *sum = find_row(collection->query, breakdown, row, leaf);

		if (!sum)
			return false;
		tally_add(&sum->tally,
			  collection->mixed && grouping_has(&breakdown->grouping, KEY_EVENT)
				  ? own
				  : common);
	}
	return true;
}

static bool collect_leaf(void *userdata, const struct sample_row *row, uint32_t frame)
{
	struct collection *collection = userdata;
	struct tally own = { row->count, row->weight, query_cpu_seconds(collection->query, row) };
	struct tally common = common_tally(collection, &row->context, &own);

	if (!collection->gaps_by_stack)
		leaf_gaps_add(&collection->gaps, collection->query, frame, row->count);
	return break_down(collection, collection->by_leaf, row, frame, &common, &own);
}

/* Stored rows are sorted, so those of one context follow each other. */
static bool enter_context(struct collection *collection, const struct row_context *context)
{
	for (size_t i = 0; i < collection->count; i++)
		collection->breakdowns[i]->current = 0;
	return query_selects(collection->query, context);
}

static void add_to_scope(struct sample_sums *sums, uint32_t end, const struct tally *common)
{
	tally_add(&sums->scope, common);
	if (end != STACK_ABSENT && end != STACK_UNCHECKED)
		sums->judged += common->samples;
	if (end == STACK_WHOLE)
		sums->whole += common->samples;
}

static void add_to_any_frames(struct sample_sums *sums, const struct row_context *context,
			      const struct tally *common)
{
	tally_add(&sums->any_frames, common);
	if (context->flags & ROW_PRUNED)
		tally_add(&sums->pruned, common);
}

static bool is_relevant(struct query *query, const struct outline_row *row)
{
	return (query_match_frame(query, row->function) & MATCH_ALL) ||
	       (row->role == OUTLINE_CALL && (query_match_frame(query, row->caller) & MATCH_ALL));
}

/* The selected samples are those of the one function that matches --symbol, or else all. */
static bool collect_outline_row(struct collection *collection, const struct outline_row *row,
				bool filtered)
{
	struct sample_sums *sums = &collection->sums;
	struct query *query = collection->query;

	if (filtered && row->role != OUTLINE_ALL && !is_relevant(query, row))
		return true;

	struct sample_row sample = { .context = row->context,
				     .count = row->count,
				     .weight = row->weight,
				     .cpu_nsec = row->cpu_nsec };
	struct tally own = { row->count, row->weight, query_cpu_seconds(query, &sample) };
	struct tally common = common_tally(collection, &row->context, &own);

	if (row->role == OUTLINE_ALL) {
		add_to_any_frames(sums, &row->context, &common);
		add_to_scope(sums, row->end, &common);
	}
	for (size_t i = 0; i < collection->count && row->role != OUTLINE_ALL; i++)
		if ((collection->by_function >> i & 1) &&
		    !function_counter_add_outline(collection->breakdowns[i]->functions, query, row,
						  &common))
			return false;
	if (row->role == (filtered ? OUTLINE_SELF : OUTLINE_ALL))
		tally_add(&sums->self, &common);
	if (row->role != (filtered ? OUTLINE_TOTAL : OUTLINE_ALL))
		return true;
	tally_add(&sums->selected, &common);
	return break_down(collection, ~collection->by_function, &sample, 0, &common, &own);
}

static bool collect_outline(struct collection *collection, const struct block *block)
{
	bool filtered = selection_filters_frames(&collection->query->selection), selected = false;
	const struct row_context *context = NULL;

	HASHMAP_FOREACH(const struct outline_row, row, &block->outline) {
		if (!context || memcmp(context, &row->context, sizeof(*context)) != 0)
			selected = enter_context(collection, context = &row->context);
		if (selected && !collect_outline_row(collection, row, filtered))
			return false;
	}
	return true;
}

static int collect_block(void *userdata, const struct block *block, struct error *err)
{
	struct collection *collection = userdata;
	struct sample_sums *sums = &collection->sums;
	struct query *query = collection->query;
	bool filtered = selection_filters_frames(&query->selection), selected = false;
	const struct row_context *context = NULL;

	if (!collect_outline(collection, block))
		return error_oom(err);
	HASHMAP_FOREACH(const struct sample_row, row, &block->tables[TABLE_SAMPLES]) {
		if (!context || memcmp(context, &row->context, sizeof(*context)) != 0)
			selected = enter_context(collection, context = &row->context);
		if (!selected)
			continue;

		unsigned match =
			filtered ? query_match_stack(query, row->stack) : MATCH_SCOPE | MATCH_ALL;
		struct tally own = { row->count, row->weight, query_cpu_seconds(query, row) };
		struct tally common = common_tally(collection, &row->context, &own);
		uint32_t leaf = dictionary_stack(query->segment.dictionary, row->stack)->frame;

		add_to_any_frames(sums, &row->context, &common);
		if (!(match & MATCH_SCOPE))
			continue;
		add_to_scope(sums, row->end, &common);
		if (collection->gaps_by_stack)
			leaf_gaps_add(&collection->gaps, query, leaf, row->count);
		if (!(match & MATCH_ALL))
			continue;
		tally_add(&sums->selected, &common);
		if (!filtered || (query_match_frame(query, leaf) & MATCH_INNERMOST))
			tally_add(&sums->self, &common);
		if (!break_down(collection, ~collection->by_leaf, row, leaf, &common, &own))
			return error_oom(err);
	}
	if (collection->by_leaf != 0 && !leaves_visit(query, block, collect_leaf, collection))
		return error_oom(err);
	return 0;
}

/* Events without samples count only if no event has any. */
static void find_measure(struct collection *collection)
{
	const struct query *query = collection->query;
	const struct event_summary *measure = NULL;

	HASHMAP_FOREACH(const struct event_summary, event, &query->events) {
		if (!event->chosen)
			continue;
		if (!measure || measure->totals.count == 0)
			measure = event;
		else if (event->totals.count > 0 &&
			 (event->key.stream != measure->key.stream ||
			  !event_same_measure(&query->names, event, &query->names, measure)))
			collection->mixed = true;
	}
	collection->sums.time_unit = query->machines.time_unit;
	collection->mixed &= query->machines.time_unit == 0;
	collection->sums.measure = collection->mixed ? NULL : measure;
}

/* The cpu stream's events take turns, as cycles and cpu-clock do around a pause: their time adds.
 */
static void measure_by_time(struct collection *collection)
{
	const struct event_summary *clock = NULL;

	HASHMAP_FOREACH(const struct event_summary, event, &collection->query->events) {
		if (!event->chosen || event->totals.count == 0)
			continue;
		if (event->key.stream != STREAM_CPU || event->totals.busy_usec == 0)
			return;
		if (event->key.unit == UNIT_NANOSECONDS)
			clock = event;
	}
	collection->sums.measure = clock;
	collection->sums.time_unit = clock ? 1 : 0;
	collection->mixed = !clock;
}

static void look_into_functions(struct collection *collection)
{
	struct query *query = collection->query;

	for (size_t i = 0; i < collection->count; i++)
		if (leaves_matter(query, &collection->breakdowns[i]->grouping))
			collection->by_leaf |= 1U << i;
	if (collection->by_leaf != 0)
		query->tables |= TABLE_BIT(TABLE_ADDRESSES);
	collection->gaps_by_stack =
		query->selection.inlined && collection->count > 0 &&
		(collection->by_leaf == 0 || selection_has(&query->selection, KEY_SYMBOL));
	collection->gaps = leaf_gaps_make();
}

static enum outline_parts choose_outline(struct collection *collection)
{
	const struct selection *selection = &collection->query->selection;

	if (selection->inlined || selection_has(selection, KEY_BINARY) ||
	    selection_has(selection, KEY_BUILD) ||
	    (collection->query->tables & ~(TABLE_BIT(TABLE_TOTALS) | TABLE_BIT(TABLE_SAMPLES))))
		return OUTLINE_NOTHING;
	for (size_t i = 0; i < collection->count; i++) {
		const struct breakdown *breakdown = collection->breakdowns[i];

		if (breakdown->visit || !goes_by_context(breakdown))
			return OUTLINE_NOTHING;
		if (breakdown->functions)
			collection->by_function |= 1U << i;
	}
	return collection->by_function != 0 && selection_has(selection, KEY_SYMBOL)
		       ? OUTLINE_FUNCTIONS_AND_CALLS
		       : OUTLINE_FUNCTIONS;
}

static void narrow_needs(const struct collection *collection, struct scan_needs *needs)
{
	const struct selection *selection = &collection->query->selection;
	bool stacks = selection_filters_frames(selection) || collection->gaps_by_stack;

	needs->keys = 0;
	needs->neighbours_only = !selection->inlined;
	for (size_t i = 0; i < collection->count; i++) {
		const struct breakdown *breakdown = collection->breakdowns[i];

		for (size_t j = 0; j < breakdown->grouping.count; j++)
			needs->keys |= KEY_BIT(breakdown->grouping.keys[j]);
		if (breakdown->visit)
			needs->keys |= TASK_KEYS | HOST_KEYS;
		needs->neighbours_only &= !breakdown->visit && goes_by_context(breakdown);
		stacks |= breakdown->visit || breakdown->functions || !goes_by_context(breakdown);
	}
	needs->stackless = !stacks;
	needs->weightless = collection->sums.time_unit != 0 && collection->by_leaf == 0 &&
			    !(needs->keys & KEY_BIT(KEY_EVENT));
	/* Addresses stand in for stacks only where none of a function's samples is left out. */
	if (collection->by_leaf != 0)
		needs->filtered &= ~KIND_BIT(KIND_FRAME);
}

static void tell_of_weights(const struct collection *collection)
{
	const struct notifier *notifier = source_notifier(collection->query->source);

	if (collection->untimed)
		notify(notifier,
		       "The CPU time of some samples is unknown, so they weigh nothing; --by host,event shows whose.");
	if (collection->sums.any_frames.weight == UINT64_MAX)
		notify(notifier,
		       "The weights add up to more than 64 bits hold, so shares are wrong; select less.");
}

const char *sums_weight_unit(const struct sample_sums *sums)
{
	if (sums->time_unit != 0)
		return time_unit_name(sums->time_unit);
	return sums->measure ? weight_unit_name(sums->measure->key.unit) : "samples";
}

int samples_collect(struct query *query, struct breakdown *const *breakdowns, size_t count,
		    struct sample_sums *ret, struct error *err)
{
	struct collection collection = { .query = query, .breakdowns = breakdowns, .count = count };
	struct scan_needs needs = query->needs;
	int r;

	find_measure(&collection);
	if (collection.mixed)
		measure_by_time(&collection);
	look_into_functions(&collection);
	if (query->blocks.stacks_only)
		query->blocks.outline = choose_outline(&collection);
	query->sifts_calls = query->blocks.outline == OUTLINE_FUNCTIONS_AND_CALLS;
	narrow_needs(&collection, &query->needs);
	r = query_scan(query, collect_block, &collection, err);
	query->needs = needs;
	query->sifts_calls = false;
	query->blocks.outline = OUTLINE_NOTHING;
	tell_of_weights(&collection);
	leaf_gaps_tell(&collection.gaps, query);
	leaf_gaps_deinit(&collection.gaps);
	if (r >= 0)
		*ret = collection.sums;
	return r;
}
