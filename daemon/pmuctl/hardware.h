/*
 * The branch and memory rows that the screen about a function shows. Reading them takes about as
 * long as reading its call stacks, so a thread does it meanwhile where the source allows.
 */
#pragma once

#include "query/query.h"

struct hardware;

/* The selection's query for the panels of sections.h. */
int hardware_open_query(struct source *source, const struct selection *selection,
			struct query **ret, struct error *err);

/* Both must outlive it. */
struct hardware *hardware_start(struct source *source, const struct selection *selection);
void hardware_free(struct hardware *hardware);
DEFINE_CLEANUP(struct hardware, hardware_free)

/* Once only: gives the warnings and the narrowed query, which stays its own. */
int hardware_finish(struct hardware *hardware, struct query **ret, struct error *err);
