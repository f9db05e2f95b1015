/* What differs between two selections, and in which function the difference arises. */
#pragma once

#include "query/functions.h"
#include "query/lineage.h"

enum side {
	SIDE_BASE,
	SIDE_NEW,
	N_SIDES,
};

/* Less than this is never significant: the same program varies by as much from run to run. */
#define SMALLEST_CHANGE 0.05

struct compared_side {
	struct query *query; /* borrowed; it reads TABLE_SAMPLES */
	struct sample_sums sums;
	struct breakdown samples;
};

struct difference {
	uint32_t function; /* in the lineage; unless the rows are groups */
	enum side seen_in; /* for a group: the side whose query names it */
	struct group group;
	struct tally cost[N_SIDES];
	/* The cost includes what its callees have outside significant rows: a thin, wide change. */
	bool inclusive;
	bool significant;
	uint32_t caller; /* the function that most of the change comes through, or ID_UNKNOWN */
	double change;   /* in cores, or else in share */
};

/* Set the queries and the grouping, which is empty for functions, and zero the rest. */
struct comparison {
	struct compared_side sides[N_SIDES];
	struct grouping grouping;
	unsigned kinship; /* KIN_ANY_BINARY holds for what passes the filters on frames */

	bool timed;    /* both sides know their CPU time */
	bool per_host; /* they are of different hosts, so cores are those of an average one */
	struct lineage lineage;
	struct difference total;
	struct difference *rows; /* the largest regression first */
	size_t n_rows;
};

int comparison_run(struct comparison *comparison, struct error *err);
void comparison_deinit(struct comparison *comparison);

double comparison_share(const struct comparison *comparison, enum side side,
			const struct tally *tally);
/* How many hosts were recording, on average. */
double comparison_hosts(const struct comparison *comparison, enum side side);
/* NAN if unknown. Lost samples are taken to have been like the others. */
double comparison_cores(const struct comparison *comparison, enum side side,
			const struct tally *tally);
/* Cores, or shares if the comparison is not timed. */
double comparison_level(const struct comparison *comparison, enum side side,
			const struct tally *tally);

/* Whether a cost has enough samples to count as one of the tests that set a threshold. */
bool comparison_testable(const struct tally cost[N_SIDES]);
/* Whether its level changed by more than SMALLEST_CHANGE, with a score beyond the threshold. */
bool comparison_level_differs(const struct comparison *comparison, const struct tally cost[N_SIDES],
			      double threshold);

/* The id in the lineage of a function of one side; or -ENOMEM. */
int64_t comparison_identify(struct comparison *comparison, const struct query *query,
			    uint32_t function);

/* ---- Branches and loads ---- */

/* One function's mispredicted share of branches, or its mean load latency. */
struct hardware_difference {
	uint32_t function;
	double count[N_SIDES];
	double mean[N_SIDES];
	bool significant;
	double change; /* what it added at the new count: mispredictions or cycles */
};

struct hardware_differences {
	struct hardware_difference *rows; /* the largest regression first */
	size_t count;
};

#define COMPARED_HARDWARE (TABLE_BIT(TABLE_EDGES) | TABLE_BIT(TABLE_ACCESSES))

/* After comparison_run(). The queries read COMPARED_HARDWARE. The caller frees the rows. */
int comparison_of_hardware(struct comparison *comparison, struct query *const queries[N_SIDES],
			   struct hardware_differences *branches,
			   struct hardware_differences *loads, struct error *err);
