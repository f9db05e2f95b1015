/*
 * A function's own samples are compared first, so that its callers are not blamed. A change that
 * is left over, spread over many functions, goes to the innermost function that covers it.
 */
#include "query/comparison.h"

#include <math.h>

#include "base/clock.h"
#include "query/noise.h"
#include "query/site.h"

#define INCLUSIVE_ROWS_MAX 8
/* How clearly the cores must follow a share that has changed beyond doubt. */
#define CONFIRMING_SCORE 2
/* Fewer samples than this reach no threshold, and so do not count as a test. */
#define TESTABLE_SAMPLES 10
/* At a high rate, one burst of interrupts gives many samples, and they are one observation. */
#define BURST_SECONDS 0.03

void comparison_deinit(struct comparison *comparison)
{
	for (enum side side = 0; side < N_SIDES; side++)
		breakdown_deinit(&comparison->sides[side].samples);
	lineage_deinit(&comparison->lineage);
	free(comparison->rows);
}

/* ---- Figures ---- */

double comparison_hosts(const struct comparison *comparison, enum side side)
{
	const struct query *query = comparison->sides[side].query;

	if (query->machines.seconds == 0)
		return MAX(query->machines.count, 1);
	return query->machines.seconds * USEC_PER_SEC / (double)query->coverage.covered;
}

static double observed_seconds(const struct comparison *comparison, enum side side)
{
	const struct query *query = comparison->sides[side].query;

	return (double)query->coverage.covered / USEC_PER_SEC *
	       (comparison->per_host ? comparison_hosts(comparison, side) : 1) *
	       (1 - losses_share(query_losses(query)));
}

double comparison_share(const struct comparison *comparison, enum side side,
			const struct tally *tally)
{
	uint64_t whole = comparison->sides[side].sums.scope.weight;

	return whole > 0 ? (double)tally->weight / (double)whole : 0;
}

double comparison_cores(const struct comparison *comparison, enum side side,
			const struct tally *tally)
{
	const struct compared_side *own = &comparison->sides[side];

	return isnan(own->sums.scope.seconds) ? NAN
					      : tally->seconds / observed_seconds(comparison, side);
}

double comparison_level(const struct comparison *comparison, enum side side,
			const struct tally *tally)
{
	return (comparison->timed ? comparison_cores : comparison_share)(comparison, side, tally);
}

static double change_of(const struct comparison *comparison, const struct tally cost[N_SIDES])
{
	return comparison_level(comparison, SIDE_NEW, &cost[SIDE_NEW]) -
	       comparison_level(comparison, SIDE_BASE, &cost[SIDE_BASE]);
}

/* Counts are in a side's average samples, since its rate may have changed on the way. */
static double share_score(const struct comparison *comparison, const struct tally cost[N_SIDES])
{
	struct observed observed[N_SIDES];

	for (enum side side = 0; side < N_SIDES; side++) {
		double all = (double)comparison->sides[side].sums.scope.samples;

		observed[side] =
			(struct observed){ all * comparison_share(comparison, side, &cost[side]),
					   all };
	}
	return noise_share_score(observed[SIDE_BASE], observed[SIDE_NEW]);
}

static double level_score(const struct comparison *comparison, const struct tally cost[N_SIDES])
{
	struct observed observed[N_SIDES];

	if (!comparison->timed)
		return share_score(comparison, cost);
	for (enum side side = 0; side < N_SIDES; side++) {
		const struct compared_side *own = &comparison->sides[side];
		double rate = (double)own->sums.scope.samples / own->sums.scope.seconds;

		observed[side] = (struct observed){ rate * cost[side].seconds,
						    rate * observed_seconds(comparison, side) };
	}
	return noise_rate_score(observed[SIDE_BASE], observed[SIDE_NEW]);
}

static bool is_large(const struct comparison *comparison, const struct tally cost[N_SIDES])
{
	double change = fabs(change_of(comparison, cost));
	double seconds = fmin(observed_seconds(comparison, SIDE_BASE),
			      observed_seconds(comparison, SIDE_NEW));

	if (comparison->timed && change * seconds < BURST_SECONDS)
		return false;
	return change > SMALLEST_CHANGE * comparison_level(comparison, SIDE_BASE, &cost[SIDE_BASE]);
}

/* A share moves when another function does, and cores move with the load: it takes both. */
static bool stands_out(const struct comparison *comparison, const struct tally cost[N_SIDES],
		       double threshold)
{
	double share = share_score(comparison, cost), level = level_score(comparison, cost);

	return fabs(share) > threshold && level * copysign(1, share) > CONFIRMING_SCORE &&
	       is_large(comparison, cost);
}

bool comparison_level_differs(const struct comparison *comparison, const struct tally cost[N_SIDES],
			      double threshold)
{
	return fabs(level_score(comparison, cost)) > threshold && is_large(comparison, cost);
}

bool comparison_testable(const struct tally cost[N_SIDES])
{
	return cost[SIDE_BASE].samples + cost[SIDE_NEW].samples >= TESTABLE_SAMPLES;
}

static double threshold_of(const struct comparison *comparison)
{
	double tests = 1;

	for (size_t i = 0; i < comparison->n_rows; i++)
		tests += comparison_testable(comparison->rows[i].cost);
	return noise_threshold(2 * tests);
}

/* ---- Functions ---- */

static bool has_build(const struct query *query, const char *build)
{
	HASHMAP_FOREACH(const struct object, object, &query->names.entries[KIND_OBJECT])
		if (streq(dictionary_string(&query->names, object->build_id), build))
			return true;
	return false;
}

int64_t comparison_identify(struct comparison *comparison, const struct query *query,
			    uint32_t function)
{
	const struct dictionary *names = &query->names;
	const struct frame *frame = dictionary_frame(names, function);
	unsigned kinship = hashmap_find(&query->matching, &function) ? comparison->kinship : 0;
	const char *build =
		dictionary_string(names, dictionary_object(names, frame->object)->build_id);

	for (enum side side = 0; frame->name == 0 && side < N_SIDES; side++)
		if (!*build || !has_build(comparison->sides[side].query, build))
			kinship |= KIN_MERGE_UNNAMED;
	return lineage_enter(&comparison->lineage, query, function, kinship);
}

/* What the stacks that no significant row explains say about one function. */
struct remainder {
	struct tally cost[N_SIDES];
	double depths; /* summed over its samples; less is nearer the leaf */
	uint64_t last_visit;
};

struct search {
	struct comparison *comparison;
	uint32_t *ids[N_SIDES]; /* by function of that side */
	struct remainder *remainders;
	struct tally rootless[N_SIDES]; /* of those stacks: the ones that lack their callers */
	uint64_t visits;
};

static void search_deinit(struct search *search)
{
	free(search->ids[SIDE_BASE]);
	free(search->ids[SIDE_NEW]);
	free(search->remainders);
}

static int identify_functions(struct search *search, enum side side)
{
	const struct query *query = search->comparison->sides[side].query;
	uint32_t count = dictionary_count(&query->names, KIND_FRAME);

	search->ids[side] = calloc(count, sizeof(uint32_t));
	if (!search->ids[side])
		return -ENOMEM;
	for (uint32_t function = 1; function < count; function++) {
		int64_t id = comparison_identify(search->comparison, query, function);

		if (id < 0)
			return -ENOMEM;
		search->ids[side][function] = id;
	}
	return 0;
}

/* With `node` as each node of a stack, from the leaf up. */
#define STACK_FOREACH(names, id)                                                       \
	for (const struct stack *node = dictionary_stack(names, id); node->frame != 0; \
	     node = dictionary_stack(names, node->parent))

static const struct dictionary *names_of(const struct search *search, enum side side)
{
	return &search->comparison->sides[side].query->names;
}

static bool is_explained(const struct search *search, enum side side, uint32_t stack)
{
	bool leaf = true;

	STACK_FOREACH(names_of(search, side), stack) {
		const struct difference *row =
			&search->comparison->rows[search->ids[side][node->frame]];

		if (row->significant && (leaf || row->inclusive))
			return true;
		leaf = false;
	}
	return false;
}

static void add_to_remainders(struct search *search, enum side side,
			      const struct breakdown_row *row)
{
	const struct dictionary *names = names_of(search, side);
	double depth = 0;

	search->visits++;
	STACK_FOREACH(names, row->key.stack) {
		struct remainder *remainder = &search->remainders[search->ids[side][node->frame]];

		if (dictionary_frame(names, node->frame)->kind == FRAME_MARKER) {
			if (node->parent == 0)
				tally_add(&search->rootless[side], &row->tally);
		} else if (remainder->last_visit != search->visits) {
			remainder->last_visit = search->visits;
			remainder->depths += depth * (double)row->tally.samples;
			tally_add(&remainder->cost[side], &row->tally);
		}
		depth++;
	}
}

static void sum_remainders(struct search *search)
{
	memset(search->remainders, 0, search->comparison->n_rows * sizeof(*search->remainders));
	memset(search->rootless, 0, sizeof(search->rootless));
	for (enum side side = 0; side < N_SIDES; side++)
		HASHMAP_FOREACH(const struct breakdown_row, row,
				&search->comparison->sides[side].samples.rows)
			if (!is_explained(search, side, row->key.stack))
				add_to_remainders(search, side, row);
}

/* 0 unless it is significant. Stacks without callers may be all that the cheaper side lacks. */
static double evidence_of(const struct search *search, size_t id, double threshold)
{
	const struct comparison *comparison = search->comparison;
	const struct tally *cost = search->remainders[id].cost;
	double change = change_of(comparison, cost);
	enum side cheaper = change > 0 ? SIDE_BASE : SIDE_NEW;

	if (comparison->rows[id].significant ||
	    !comparison_level_differs(comparison, cost, threshold) ||
	    fabs(change) <= comparison_level(comparison, cheaper, &search->rootless[cheaper]))
		return 0;
	return fabs(level_score(comparison, cost));
}

static double mean_depth(const struct remainder *remainder)
{
	return remainder->depths /
	       (double)(remainder->cost[SIDE_BASE].samples + remainder->cost[SIDE_NEW].samples);
}

/* Of those whose evidence is about as good as the best, the innermost; NULL if there is none. */
static struct difference *find_origin(struct search *search, double threshold)
{
	struct comparison *comparison = search->comparison;
	const struct remainder *found = NULL;
	double best = 0;

	sum_remainders(search);
	for (size_t id = 0; id < comparison->n_rows; id++)
		best = fmax(best, evidence_of(search, id, threshold));
	for (size_t id = 0; best > 0 && id < comparison->n_rows; id++)
		if (evidence_of(search, id, threshold) > 0.95 * best &&
		    (!found || mean_depth(&search->remainders[id]) < mean_depth(found)))
			found = &search->remainders[id];
	return found ? &comparison->rows[found - search->remainders] : NULL;
}

/* Its total would count again what other rows explain, and might even have gone the other way. */
static void find_inclusive(struct search *search, double threshold)
{
	struct comparison *comparison = search->comparison;
	struct difference *origin;

	for (size_t i = 0; i < INCLUSIVE_ROWS_MAX && (origin = find_origin(search, threshold));
	     i++) {
		const struct tally *left = search->remainders[origin - comparison->rows].cost;

		origin->significant = true;
		origin->inclusive =
			change_of(comparison, origin->cost) / change_of(comparison, left) < 0.9;
		if (origin->inclusive)
			memcpy(origin->cost, left, sizeof(origin->cost));
	}
}

struct call {
	struct {
		uint32_t callee;
		uint32_t caller;
	} key;
	struct tally cost[N_SIDES];
};

static int sum_calls(const struct search *search, enum side side, struct hashmap *calls)
{
	const struct dictionary *names = names_of(search, side);
	const uint32_t *ids = search->ids[side];

	HASHMAP_FOREACH(const struct breakdown_row, row,
			&search->comparison->sides[side].samples.rows) {
		uint32_t leaf = ids[dictionary_stack(names, row->key.stack)->frame];

		STACK_FOREACH(names, row->key.stack) {
			if (ids[node->frame] == leaf)
				continue;

			struct call *call = hashmap_ensure(
				calls, &(struct call){ .key = { leaf, ids[node->frame] } }, NULL);

			if (!call)
				return -ENOMEM;
			if (dictionary_frame(names, node->frame)->kind != FRAME_MARKER)
				tally_add(&call->cost[side], &row->tally);
			break;
		}
	}
	return 0;
}

/* memcpy is seldom to blame for its own growth. */
static int find_callers(const struct search *search)
{
	CLEANUP(hashmap_deinit) struct hashmap calls = MAP_OF(struct call);
	struct comparison *comparison = search->comparison;
	/* Where some callers fell, several others may each account for most of a rise. */
	AUTO_FREE double *largest = calloc(comparison->n_rows + 1, sizeof(*largest));

	if (!largest || sum_calls(search, SIDE_BASE, &calls) < 0 ||
	    sum_calls(search, SIDE_NEW, &calls) < 0)
		return -ENOMEM;
	HASHMAP_FOREACH(const struct call, call, &calls) {
		struct difference *row = &comparison->rows[call->key.callee];

		if (!row->significant || row->inclusive)
			continue;

		double part = change_of(comparison, call->cost) / change_of(comparison, row->cost);

		if (part > MAX(largest[call->key.callee], 2.0 / 3)) {
			largest[call->key.callee] = part;
			row->caller = call->key.caller;
		}
	}
	return 0;
}

/* A function that only calls has no row, unless a change arises in it. */
static void keep_sampled(struct comparison *comparison)
{
	size_t kept = 0;

	for (size_t id = 0; id < comparison->n_rows; id++) {
		const struct tally *cost = comparison->rows[id].cost;

		if (cost[SIDE_BASE].samples > 0 || cost[SIDE_NEW].samples > 0)
			comparison->rows[kept++] = comparison->rows[id];
	}
	comparison->n_rows = kept;
}

static int compare_functions(struct comparison *comparison)
{
	CLEANUP(search_deinit) struct search search = { .comparison = comparison };

	if (identify_functions(&search, SIDE_BASE) < 0 || identify_functions(&search, SIDE_NEW) < 0)
		return -ENOMEM;

	size_t count = comparison->lineage.functions.count;

	comparison->rows = calloc(count + 1, sizeof(*comparison->rows));
	search.remainders = calloc(count + 1, sizeof(*search.remainders));
	if (!comparison->rows || !search.remainders)
		return -ENOMEM;
	comparison->n_rows = count;
	for (enum side side = 0; side < N_SIDES; side++)
		HASHMAP_FOREACH(const struct breakdown_row, row,
				&comparison->sides[side].samples.rows) {
			uint32_t leaf =
				dictionary_stack(names_of(&search, side), row->key.stack)->frame;

			tally_add(&comparison->rows[search.ids[side][leaf]].cost[side],
				  &row->tally);
		}

	double threshold = threshold_of(comparison);

	for (size_t id = 0; id < count; id++) {
		struct difference *row = &comparison->rows[id];

		row->function = id;
		row->caller = ID_UNKNOWN;
		row->significant = stands_out(comparison, row->cost, threshold);
	}
	find_inclusive(&search, threshold);
	if (find_callers(&search) < 0)
		return -ENOMEM;
	keep_sampled(comparison);
	return 0;
}

/* ---- Groups ---- */

struct shared_group {
	struct group key; /* its strings are those of the lineage */
	struct difference row;
};

static int add_groups(struct comparison *comparison, enum side side, struct hashmap *groups)
{
	const struct compared_side *own = &comparison->sides[side];
	const struct grouping *grouping = &comparison->grouping;

	HASHMAP_FOREACH(const struct breakdown_row, row, &own->samples.rows) {
		struct group key = row->key.group;

		for (size_t i = 0; i < grouping->count; i++)
			if (!key_is_number(grouping->keys[i]))
				key.values[i] = dictionary_add_string(
					&comparison->lineage.names,
					dictionary_string(&own->query->names, key.values[i]));

		struct shared_group *group = hashmap_ensure(groups, &key, NULL);

		if (!group || comparison->lineage.names.failed)
			return -ENOMEM;
		group->row.seen_in = side;
		group->row.group = row->key.group;
		tally_add(&group->row.cost[side], &row->tally);
	}
	return 0;
}

static int compare_groups(struct comparison *comparison)
{
	CLEANUP(hashmap_deinit) struct hashmap groups = MAP_OF(struct shared_group);

	if (add_groups(comparison, SIDE_BASE, &groups) < 0 ||
	    add_groups(comparison, SIDE_NEW, &groups) < 0)
		return -ENOMEM;
	comparison->rows = calloc(groups.count + 1, sizeof(*comparison->rows));
	if (!comparison->rows)
		return -ENOMEM;
	HASHMAP_FOREACH(const struct shared_group, group, &groups)
		comparison->rows[comparison->n_rows++] = group->row;

	double threshold = threshold_of(comparison);

	for (size_t i = 0; i < comparison->n_rows; i++)
		comparison->rows[i].significant =
			comparison_level_differs(comparison, comparison->rows[i].cost, threshold);
	return 0;
}

/* ---- Both ---- */

static int compare_rows(const void *left, const void *right)
{
	const struct difference *a = left, *b = right;
	int a_rank = a->significant && a->change > 0, b_rank = b->significant && b->change > 0;

	return COMPARE(b_rank, a_rank) ?: COMPARE(b->change, a->change)
		       ?: COMPARE(a->function, b->function);
}

/* One canary costs less than the hundred other hosts, however slow it is. */
static bool goes_per_host(const struct query *base, const struct query *new)
{
	bool other_hosts = base->source != new->source;

	for (enum key key = KEY_HOSTNAME; key <= KEY_LABEL; key++)
		other_hosts |=
			base->selection.filters[key].values != new->selection.filters[key].values;
	return other_hosts && MAX(base->machines.count, new->machines.count) > 1;
}

int comparison_run(struct comparison *comparison, struct error *err)
{
	bool of_functions = comparison->grouping.count == 0;

	lineage_init(&comparison->lineage);
	comparison->timed = true;
	comparison->per_host = goes_per_host(comparison->sides[SIDE_BASE].query,
					     comparison->sides[SIDE_NEW].query);
	for (enum side side = 0; side < N_SIDES; side++) {
		struct compared_side *own = &comparison->sides[side];
		struct breakdown *samples = &own->samples;

		*samples = breakdown_make(&comparison->grouping, of_functions);

		int r = samples_collect(own->query, &samples, 1, &own->sums, err);

		if (r < 0)
			return r;
		comparison->timed &= own->sums.scope.seconds > 0;
		comparison->total.cost[side] = own->sums.selected;
	}
	if ((of_functions ? compare_functions : compare_groups)(comparison) < 0)
		return error_oom(err);

	struct difference *total = &comparison->total;

	total->change = change_of(comparison, total->cost);
	total->significant =
		comparison_level_differs(comparison, total->cost, threshold_of(comparison));
	for (size_t i = 0; i < comparison->n_rows; i++)
		comparison->rows[i].change = change_of(comparison, comparison->rows[i].cost);
	qsort(comparison->rows, comparison->n_rows, sizeof(*comparison->rows), compare_rows);
	return 0;
}
