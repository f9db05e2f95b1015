/*
 * What was counted at each address of the functions that a selection names.
 *
 * A function is one symbol, or one unnamed stretch of code, in one build. So a clone, or the same
 * name in another build, is a function of its own: their addresses have nothing in common.
 */
#pragma once

#include "debuginfo/build.h"
#include "debuginfo/lines.h"
#include "query/query.h"

/* Branch counters with different names, over all events. */
#define ANNOTATE_COUNTERS_MAX 8

struct annotated_function {
	uint32_t frame; /* in the query's names: its first instruction */
	uint64_t samples;
	uint64_t weight;
	uint64_t records; /* branches, ops and accesses: ranks functions without samples */
};

/* The file of an object, or why there is none. */
struct annotated_build {
	uint32_t object;
	int result;
	struct error failure;
	struct build *build;
	struct lines *lines; /* left to the first listing that needs them */
};

/* Views read the fields above `rows`. */
struct annotation {
	struct query *query;
	struct annotated_function *functions; /* the hottest first */
	size_t n_functions;
	bool only_callers; /* there are none, but a function that matches is on some stack */

	/* Samples are of one measure, and all exact or not: see docs/annotate.md. */
	const char *event; /* NULL without samples */
	const char *unit;
	uint64_t samples; /* in all of the functions */
	uint64_t weight;
	bool exact;            /* all of them */
	uint64_t left_out;     /* inexact samples that gave way to exact ones */
	uint64_t scope_weight; /* of such samples in any function */
	const char *counters[ANNOTATE_COUNTERS_MAX];
	size_t n_counters;
	uint64_t pruned_branches; /* from or to the functions, and not in `rows` */

	/* In the query's names, without task or CPU. A sample's stack is its leaf alone. */
	struct block rows;
	uint32_t measure; /* the index in query->events of the first event of that measure */
	bool only_exact;
	struct search_rules rules;
	struct loader *loader;
	struct hashmap builds; /* of struct annotated_build */
};

/* The source and the selection's resolver must outlive the result. */
int annotation_new(struct source *source, const struct selection *selection,
		   struct annotation **ret, struct error *err);
void annotation_free(struct annotation *annotation);
DEFINE_CLEANUP(struct annotation, annotation_free)

/* ---- For listings ---- */

/* Whether a row of `rows` is among the samples that are shown. */
bool annotation_shows(const struct annotation *annotation, const struct sample_row *row);

/* Whether a frame lies in a function. Both are in the query's names. */
bool annotation_holds(const struct annotation *annotation, uint32_t function, uint32_t frame);

/* The index in `counters` of an event's counter, or -1. */
int annotation_counter(const struct annotation *annotation, uint32_t event, size_t index);

/* Looks for an object's file, once. Valid until the next call; NULL if memory ran out. */
struct annotated_build *annotation_build(struct annotation *annotation, uint32_t object);

/* The frame of an address in a build that was found, which is in the query's names afterwards. */
uint32_t annotation_frame(struct annotation *annotation, const struct annotated_build *found,
			  uint64_t address);
