/*
 * Hardware streams tell of the same few binaries and heaps again and again. This remembers how
 * stretches of one process's addresses were located, so that most take a comparison and no search.
 */
#pragma once

#include "collect/cpu-table.h"
#include "collect/tally.h"

#define N_SPANS 256
#define DATA_SPAN_BITS 20

/* No span crosses a multiple of its kind's size. */
struct span {
	uint64_t start;
	uint32_t size;
	uint32_t id; /* for code, the spot of its page; for data, its area. 0 if it has none */
};

/* Starts zeroed. */
struct spans {
	struct cpu_table *table;
	uint64_t mappings; /* the address space's version */
	uint64_t serial;   /* the process's */
	bool has_code;
	bool has_data;
	struct span code[N_SPANS];
	struct span data[N_SPANS];
};

/*
 * Must come before the table is freed, and before an address may come to mean something else in any
 * way but by a change of mappings.
 */
void spans_forget(struct spans *spans);

static inline void spans_enter(struct spans *spans, struct cpu_table *table,
			       const struct running *running)
{
	uint64_t mappings = running->space ? running->space->version : 0;

	if (spans->table == table && spans->mappings == mappings &&
	    spans->serial == running->serial)
		return;
	spans_forget(spans);
	spans->table = table;
	spans->mappings = mappings;
	spans->serial = running->serial;
}

__attribute__((cold)) uint32_t spans_learn_code(struct spans *spans, struct viewpoint *view,
						uint64_t address);
__attribute__((cold)) uint32_t spans_learn_data(struct spans *spans, struct viewpoint *view,
						uint64_t address);

/* As locate_any(), but only for code that stays where it is: see is_spot(). */
static inline uint32_t spans_find_spot(struct spans *spans, struct viewpoint *view,
				       uint64_t address)
{
	const struct span *span = &spans->code[(address >> SPOT_OFFSET_BITS) % N_SPANS];
	bool is_new = UNLIKELY(address - span->start >= span->size);

	return (is_new ? spans_learn_code(spans, view, address) : span->id) |
	       (address & SPOT_OFFSET_MASK);
}

/* The id of a data address's area, or 0 if the table has no room for it. */
static inline uint32_t spans_find_area(struct spans *spans, struct viewpoint *view,
				       uint64_t address)
{
	const struct span *span = &spans->data[(address >> DATA_SPAN_BITS) % N_SPANS];

	return address - span->start < span->size ? span->id
						  : spans_learn_data(spans, view, address);
}
