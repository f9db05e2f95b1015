/*
 * What the encoder and the decoder of columns share. Both work on a batch of one column at a time,
 * in loops that a compiler vectorises.
 */
#pragma once

#include "base/macro.h"

#define BATCH 64 /* a bit for each fits in a word */
#define RATIO_SHIFT 24

/* What a value is stored as a difference from. The numbers are part of the format. */
enum predictor {
	PREDICT_NOTHING,
	PREDICT_ABOVE, /* the record before: sorted keys, ids handed out in order */
	PREDICT_RATIO, /* a multiple of an earlier column: weight and count, tid and pid */
	PREDICT_ID,    /* the record's own id: a stack's parent is mostly the entry before it */
	PREDICT_TREE,  /* that id for a parent among these records, else the last that was not */
	N_PREDICTORS,
};

struct coding {
	uint64_t predictor;
	uint64_t other; /* these two are PREDICT_RATIO's */
	uint64_t ratio;
	uint64_t scale;
	uint64_t width; /* in planes */
};

static inline uint64_t zigzag(uint64_t difference)
{
	return (difference << 1) ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t residual)
{
	return (residual >> 1) ^ -(residual & 1);
}

static inline uint64_t multiple(uint64_t value, uint64_t ratio)
{
	return (unsigned __int128)value * ratio >> RATIO_SHIFT;
}
