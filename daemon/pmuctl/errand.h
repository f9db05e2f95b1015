/*
 * A part of an answer that needs nothing of the others. Where the source can be read twice over, a
 * thread does it meanwhile; otherwise it is done when its result is wanted.
 */
#pragma once

#include "query/source.h"

struct errand;

/* Reads `source` and no other, which lasts as long as the errand. */
typedef int (*errand_fn)(void *userdata, struct source *source, struct error *err);

struct errand *errand_new(struct source *source, errand_fn run, void *userdata);

/* Lets it begin now. It may then share no more with the caller than a resolver, without lines. */
void errand_start(struct errand *errand);

/* Once only: gives its warnings and its result. */
int errand_finish(struct errand *errand, struct error *err);

/* Waits for its thread. */
void errand_free(struct errand *errand);
DEFINE_CLEANUP(struct errand, errand_free)
