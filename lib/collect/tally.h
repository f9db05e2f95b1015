/*
 * Branches and IBS ops come by the million, so a CPU's table counts them in entries a fraction of
 * the size of rows: one lookup each, and no frames. They become rows when the window is named.
 *
 * Whatever has no spot, or does not fit a tally's fields, is counted in rows from the start.
 */
#pragma once

#include "base/array.h"
#include "collect/locate-data.h"
#include "profile/layout.h"

struct cpu_table;

/*
 * A spot is a place in 32 bits: whether it is the kernel's, the number of one of the table's pages
 * of code, and the low bits of its run-time address. None is 0.
 */
#define SPOT_OFFSET_BITS 16
#define SPOT_OFFSET_MASK ((UINT32_C(1) << SPOT_OFFSET_BITS) - 1)
#define SPOT_KERNEL (UINT32_C(1) << 31)

/* Keys are whole words, which are quick to put together, hash and compare. */

/* A taken branch, and the range that ends in it. */
struct branch_tally {
	uint64_t ends;   /* from the low end: the spots of the source and of the target */
	uint64_t manner; /* the spot of the range's start, or 0; the context; the type */
	uint64_t counts; /* four of 16 bits, for one addition */
	uint64_t cycles;
};

enum site_marks {
	SITE_TRAITS = (1 << 14) - 1, /* enum instruction_traits, if it stands for an instruction */
	SITE_SAMPLE = 1 << 14,       /* it stands for a sample that has no stack */
	SITE_EXACT = 1 << 15,
};

struct site_tally {
	uint64_t site; /* the spot; the context; enum site_marks */
	uint64_t weight;
	uint32_t count;
	uint32_t latency;
};

struct access_tally {
	uint64_t site;   /* the spot; the context; SITE_EXACT and the latency's bucket */
	uint64_t data;   /* the low half of the address; its area */
	uint64_t source; /* struct memory_source */
	uint32_t count;
	uint32_t latency;
};

enum tally_bits {
	TALLY_SECOND_SPOT = 32,
	TALLY_AREA = 32,
	TALLY_CONTEXT = 32,
	TALLY_MARKS = 48,

	TALLY_COUNT = 0,
	TALLY_MISPREDICTED = 16,
	TALLY_PREDICTED = 32,
	TALLY_TIMED = 48,
};

struct tallies {
	struct hashmap pages;    /* of struct place: where each would start */
	struct hashmap areas;    /* of data */
	struct hashmap contexts; /* of struct row_context */
	struct hashmap branches;
	struct buffer full_branches; /* copies of tallies whose counts had to start again */
	struct hashmap sites;
	struct hashmap accesses;
};

void tallies_init(struct tallies *tallies, uint32_t limit);
void tallies_deinit(struct tallies *tallies);

/* Each gives an id, or 0 if the table has no room. A page's is the spot of its start. */
uint32_t tally_add_page(struct cpu_table *table, const struct place *page);
uint32_t tally_add_area(struct cpu_table *table, const struct data_area *area, uint64_t address);
uint16_t tally_add_context(struct cpu_table *table, const struct row_context *context);

/* Where tallies go as rows. The first three give what a row says of their argument. */
struct row_sink {
	struct row_context (*context)(void *userdata, struct row_context context);
	uint32_t (*frame)(void *userdata, const struct place *place);
	uint32_t (*stack)(void *userdata, const struct place *leaf);
	void (*add)(void *userdata, enum table table, const void *row);
	void *userdata;
};

/* The most that is added at once. */
#define TALLIES_MAX 1280

/* Each of the tallies is of one occurrence. What the table has no room for goes to `sink`. */
void tally_branches(struct cpu_table *table, const struct branch_tally *branches, size_t count,
		    const struct row_sink *sink);
void tally_sites(struct cpu_table *table, const struct site_tally *sites, size_t count,
		 const struct row_sink *sink);
void tally_accesses(struct cpu_table *table, const struct access_tally *accesses, size_t count,
		    const struct row_sink *sink);

/* Gives all tallies to `sink`. Several may make the same row. */
void tallies_pour(const struct tallies *tallies, const struct row_sink *sink);
