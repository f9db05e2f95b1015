/* What `pmuctl query` finds out, before it becomes JSON, a table or the screen about a function. */
#pragma once

#include "builds.h"
#include "errand.h"
#include "present.h"
#include "query/functions.h"
#include "verb.h"

/* Who ran a function: a service, else a program, else a thread. */
struct runner {
	const char *name;
	struct tally tally;
};

struct moment {
	struct tally tally;
	double covered; /* seconds; 0 in a gap */
	struct losses losses;
};

struct report {
	struct invocation *call;
	struct grouping grouping; /* empty for a list of functions */
	enum function_order order;
	size_t limit;
	bool wants_tree;
	uint32_t threshold; /* of a tree's branches, in parts per million of the selection */

	struct source *source;
	struct query *query;
	struct sample_sums sums;
	struct functions functions;
	struct breakdown_row *groups;
	size_t n_groups;
	struct build_times builds;
	struct breakdown stacks; /* only for a tree */
	struct moment *timeline; /* with --symbol or by time: one for each of the query's steps */

	/* Only with --symbol. */
	bool whole_host;  /* all of it is the daemon's, which sees every process */
	bool in_branches; /* these two are set only if no sample is selected */
	bool in_memory;
	struct runner *runners;
	size_t n_runners;
	struct query *earlier; /* the period before, if it was recorded with the same event */
	struct sample_sums earlier_sums;
	struct errand *earlier_errand;
	/* Only if the answer is the screen and may have such panels. */
	struct errand *hardware_errand;
	struct query *hardware; /* once that is finished: narrowed, for the panels of sections.h */
};

/* Fills in all from `source` on, and gives the warnings. */
int report_gather(struct report *report, struct error *err);
void report_deinit(struct report *report);

/* For other verbs: the selected samples, in tiers that are fine enough for steps of time. */
int report_open_over_time(struct invocation *call, struct source **ret_source, struct query **ret,
			  struct error *err);

/* How many rows a screen that is followed shows; otherwise SIZE_MAX. */
size_t report_room_for_rows(const struct report *report);

/* Warns of samples that are missing, and of events that were left out or do not add up. */
void warn_of_samples(struct output *out, const struct query *query, const struct sample_sums *sums);

/* The cores that a tally kept busy, on average over what the query covers; NAN if unknown. */
double tally_cores(const struct query *query, const struct tally *tally);

struct change {
	double ratio; /* of cores, or else of shares, to those before; infinite if it is new */
	bool significant;
	bool blurred; /* it would be significant, but that missing samples could explain it */
};

/* Compares a part of `sums` with the same part of `earlier_sums`. */
struct change report_change(const struct report *report, const struct tally *now,
			    const struct tally *before);

/* The line that heads the text: coverage, samples and whole stacks. */
void report_print_heading(const struct report *report);

/* Suggests a query with the same selection about a function; if that is 0, annotating. */
void report_print_next(const struct report *report, uint32_t function);

/* The screen about a function that only branch or memory records name. */
int face_print_unsampled(const struct report *report, struct error *err);

/* Everything known about the functions that --symbol names, on one screen. */
int face_print(const struct report *report, struct error *err);
