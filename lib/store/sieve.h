/*
 * Tells a scan that rows matter only if one of their frames is wanted, so that it need not decode
 * the others. It is a hint: a visitor must still expect any row.
 */
#pragma once

#include "base/error.h"
#include "profile/layout.h"

struct stored_block;

/* The counts of rows that were left out. */
struct chaff {
	uint64_t all;
	uint64_t pruned;
};

struct sieve {
	/*
	 * Sees each block with no more than its totals, and sets the fields from `marks` on. A
	 * negative result ends the scan.
	 */
	int (*prepare)(void *userdata, const struct stored_block *stored, struct error *err);
	/* Gives a frame its mark. */
	void (*mark)(void *userdata, uint32_t frame);
	void *userdata;

	const uint8_t *marks; /* for each frame: 0 until it has one. NULL keeps every row. */
	uint8_t wanted;       /* the bit of a mark that says so */
	unsigned tables;      /* TABLE_BIT()s of those to sift, beside an outline's calls */
	struct chaff chaff[N_TABLES]; /* the scan adds to these */
};
