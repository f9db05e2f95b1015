/* Adding up the selected samples, in one scan, in as many ways as a view wants. */
#pragma once

#include "query/group.h"

struct tally {
	uint64_t samples;
	uint64_t weight;
	double seconds; /* of CPU time; NAN if that of any sample is unknown */
};

static inline void tally_add(struct tally *sum, const struct tally *part)
{
	sum->samples = add_saturating(sum->samples, part->samples);
	sum->weight = add_saturating(sum->weight, part->weight);
	sum->seconds += part->seconds;
}

/* For sorting: the heaviest first. */
static inline int tally_compare(const struct tally *a, const struct tally *b)
{
	return COMPARE(b->weight, a->weight) ?: COMPARE(b->samples, a->samples);
}

/*
 * Whether two tallies differ by more than sampling noise would make them, each for its exposure:
 * the time that it covers, say. `a_amount` and `b_amount` are their seconds or their weights.
 */
bool tally_differs(const struct tally *a, double a_amount, double a_exposure, const struct tally *b,
		   double b_amount, double b_exposure);

struct breakdown_row {
	struct breakdown_key {
		struct group group; /* keys of a frame are those of the leaf */
		uint32_t stack;     /* of functions, in the query's names; 0 unless asked for */
	} key;
	struct tally tally;
};

struct function_counter;

struct breakdown {
	struct grouping grouping;
	bool stacks;
	struct hashmap rows;                /* of struct breakdown_row */
	struct function_counter *functions; /* borrowed; if set, it gets the samples instead */
	/* Likewise, during the scan. False if memory ran out. */
	bool (*visit)(void *userdata, const struct sample_row *row, const struct tally *tally);
	void *userdata;
	uint32_t current; /* one more than the row for the context at hand, if that alone decides */
};

struct breakdown breakdown_make(const struct grouping *grouping, bool stacks);
void breakdown_deinit(struct breakdown *breakdown);

/* A copy of the rows, for the caller to free: by time if that is a key, then the heaviest first. */
struct breakdown_row *breakdown_sort(const struct breakdown *breakdown, const struct query *query);

struct sample_sums {
	struct tally selected;
	struct tally self;       /* the part whose leaf passes the filters on frames */
	struct tally scope;      /* what is selected but for --symbol */
	struct tally any_frames; /* and but for --binary and --build too */
	struct tally pruned; /* the part of that without callers, any of which might have matched */
	uint64_t judged;     /* samples in scope with a user stack whose end is known */
	uint64_t whole;      /* those that reach their root */
	/* An event that stands for the chosen ones; NULL if they measure different things. */
	const struct event_summary *measure;
	/* Unless 0, weights are not the measure's but CPU time, in units of so many nanoseconds. */
	uint32_t time_unit;
};

/* "nanoseconds", "microseconds", "cycles", "events" or "samples". */
const char *sums_weight_unit(const struct sample_sums *sums);

/*
 * `query` reads TABLE_SAMPLES. Weights of different measures are never added: without a `measure`
 * each sample weighs 1, except in a breakdown by event. Several machines add up by CPU time.
 */
int samples_collect(struct query *query, struct breakdown *const *breakdowns, size_t count,
		    struct sample_sums *ret, struct error *err);
